#!/usr/bin/env python3
"""A lastcall plugin that asks a service to save its work, and waits until it has."""

import json
import os
import sys
import threading
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import grpc
from lastcall.plugin.v1 import plugin_pb2 as pb
from lastcall.plugin.v1 import plugin_pb2_grpc as rpc

CHECKPOINT = pb.Action(
    name="checkpoint",
    summary="Asks a service to save the work of the node or of one pod, and waits until it has.",
    doc="The request is repeated while the service answers 202 Accepted.",
    has_plan=True,
    config=pb.Field(kind=pb.KIND_OBJECT, fields=[
        pb.Field(name="url", kind=pb.KIND_STRING, required=True, doc="Where to POST the request."),
        pb.Field(name="interval", kind=pb.KIND_DURATION, default="1s", doc="The pause between requests."),
    ]),
    outputs=pb.Field(kind=pb.KIND_OBJECT, fields=[
        pb.Field(name="reply", kind=pb.KIND_STRING, doc="The start of the service's last reply."),
    ]),
)


class Plugin(rpc.PluginServiceServicer):
    def Describe(self, request, context):
        return pb.DescribeResponse(actions=[CHECKPOINT])

    def Validate(self, request, context):
        if json.loads(request.config_json)["url"].startswith(("http://", "https://")):
            return pb.ValidateResponse()
        return pb.ValidateResponse(faults=[pb.Fault(path="url", message="must begin with http:// or https://")])

    def Plan(self, messages, context):
        call = next(messages).call
        yield result(plan=pb.Plan(summary=f"Would ask for a checkpoint of {call.pod.name or call.node.name}."))

    def Run(self, messages, context):
        call = next(messages).call
        config = json.loads(call.config_json)
        cancelled = watch_for_cancel(messages)
        while not cancelled.is_set():
            span = pb.Span(name="request checkpoint", client=True)
            span.start.GetCurrentTime()
            try:
                status, reply = post(config["url"], call)
            except OSError as error:
                yield result(error=pb.Error(message=f"asking for a checkpoint: {error}"))
                return
            span.end.GetCurrentTime()
            yield pb.PluginMessage(span=span)

            if status >= 300:
                permanent = status < 500 and status != 429
                yield result(error=pb.Error(message=f"the service answered {status}", permanent=permanent))
                return
            if status != 202:
                yield pb.PluginMessage(log=pb.Log(message="checkpoint saved"))
                yield result(outputs_json=json.dumps({"reply": reply}))
                return
            yield pb.PluginMessage(progress="waiting for the checkpoint")
            cancelled.wait(float(config["interval"].removesuffix("s")))
        yield result(error=pb.Error(message="stopped waiting for the checkpoint"))


def result(**fields):
    return pb.PluginMessage(result=pb.Result(**fields))


def watch_for_cancel(messages):
    """Returns an event that is set when the host cancels the call, or hangs up."""
    cancelled = threading.Event()

    def watch():
        try:
            any(message.HasField("cancel") for message in messages)
        except grpc.RpcError:
            pass
        cancelled.set()

    threading.Thread(target=watch, daemon=True).start()
    return cancelled


def post(url, call):
    fields = {"node": call.node.name, "event": call.event.type}
    if call.HasField("pod"):  # only under a drain's eachPod
        fields["pod"] = f"{call.pod.namespace}/{call.pod.name}"
    body = json.dumps(fields).encode()
    headers = {"Content-Type": "application/json", "Idempotency-Key": call.idempotency_key}
    if call.traceparent:
        headers["traceparent"] = call.traceparent
    try:
        # Shorter than the five seconds that a cancelled call has to end.
        with urllib.request.urlopen(urllib.request.Request(url, body, headers), timeout=4) as response:
            return response.status, response.read(1024).decode(errors="replace")
    except urllib.error.HTTPError as error:
        return error.code, ""


def main():
    if os.environ.get("LASTCALL_PLUGIN") != "action":
        sys.exit("This is a lastcall plugin. To try it, run: lastcall plugin check " + sys.argv[0])
    path = os.path.join(os.environ["PLUGIN_UNIX_SOCKET_DIR"], "plugin.sock")
    # Each call under way takes a thread, and a controller may run a step for many nodes at once.
    server = grpc.server(ThreadPoolExecutor(max_workers=256))
    rpc.add_PluginServiceServicer_to_server(Plugin(), server)
    server.add_insecure_port("unix:" + path)
    server.start()
    print(f"1|1|unix|{path}|grpc", flush=True)
    sys.stdin.read()  # returns when lastcall has gone
    os._exit(0)


if __name__ == "__main__":
    main()
