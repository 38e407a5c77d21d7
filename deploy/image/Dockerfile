# `make image` compiles the program and builds this. CA roots and time zones are inside the program.
FROM scratch
ARG TARGETARCH
ARG VERSION
LABEL org.opencontainers.image.title="lastcall" \
      org.opencontainers.image.description="Gets work off a Kubernetes node before the cloud takes the machine away" \
      org.opencontainers.image.version="${VERSION}"
COPY --chmod=0555 linux/${TARGETARCH}/lastcall /lastcall
# For `kubectl exec POD -- lastcall doctor`.
ENV PATH=/
USER 65532:65532
EXPOSE 9746
ENTRYPOINT ["/lastcall"]
CMD ["run"]
