version: "2"

run:
  build-tags: [nodes]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0

formatters:
  enable: [gofmt]

linters:
  default: standard
  enable:
    - bodyclose
    - copyloopvar
    - depguard
    - durationcheck
    - errname
    - errorlint
    - forbidigo
    - gochecknoinits
    - godox
    - misspell
    - nilnesserr
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign

  exclusions:
    generated: strict
    presets: [std-error-handling]
    rules:
      - linters: [forbidigo]
        text: the drain's decisions read no clock
        path-except: ^internal/drain/(budgets|hold|machine|policy|result|services|sim)/

  settings:
    forbidigo:
      forbid:
        - pattern: ^context\.TODO$
          msg: take a context from the caller, so that the work can be cancelled
        - pattern: ^(time\.(Now|Since|Until|Sleep|After|AfterFunc|NewTimer|NewTicker|Tick)|timeutil\.Sleep|metav1\.Now)$
          msg: the drain's decisions read no clock; take the time from the caller

    nolintlint:
      require-explanation: true
      require-specific: true

    revive:
      rules:
        - name: blank-imports
        - name: context-as-argument
          arguments: [{allowTypesBefore: "*testing.T,*testing.B,testing.TB"}]
        - name: context-keys-type
        - name: dot-imports
        - name: error-naming
        - name: error-return
        - name: errorf
        - name: exported
          arguments: [disableChecksOnMethods]
        - name: increment-decrement
        - name: indent-error-flow
        - name: package-comments
        - name: range
        - name: receiver-naming
        - name: superfluous-else
        - name: time-naming
        - name: unreachable-code
        - name: var-declaration

    # Imports point one way, toward engine. In lax mode the longest matching
    # prefix decides, so each rule denies the module and allows parts of it.
    depguard:
      rules:
        small-binary:
          list-mode: lax
          files: [$all]
          deny:
            - {pkg: k8s.io/client-go/kubernetes, desc: it links every API group; use internal/kube}
            - {pkg: k8s.io/client-go/informers, desc: it links every API group; use internal/kube}
            - {pkg: k8s.io/client-go/discovery, desc: it links every API group; use internal/kube}
            - {pkg: k8s.io/client-go/dynamic, desc: it is large; use internal/kube}
            - {pkg: k8s.io/client-go/tools/leaderelection, desc: it links the clientset}
            - {pkg: k8s.io/client-go/tools/record, desc: it is large; use internal/kube}
            - {pkg: github.com/aws/aws-sdk-go-v2/service/ec2, desc: it adds 30 MB to the binary}
        engine:
          list-mode: lax
          files: ["${base-path}/engine/**", "!$test"]
          allow: [github.com/lastcall-dev/lastcall/engine, github.com/lastcall-dev/lastcall/internal/redact, github.com/lastcall-dev/lastcall/internal/timeutil]
          deny:
            - {pkg: github.com/lastcall-dev/lastcall, desc: engine imports only redact and timeutil}
            - {pkg: k8s.io, desc: engine knows no Kubernetes}
            - {pkg: github.com/aws, desc: engine knows no cloud}
            - {pkg: cloud.google.com, desc: engine knows no cloud}
            - {pkg: go.yaml.in, desc: engine knows no YAML}
            - {pkg: cel.dev, desc: expressions reach engine compiled}
            - {pkg: github.com/Masterminds/sprig, desc: templates reach engine compiled}
        leaves:
          list-mode: lax
          files: ["${base-path}/internal/redact/**", "${base-path}/internal/timeutil/**", "!$test"]
          deny:
            - {pkg: github.com/lastcall-dev/lastcall, desc: "engine imports these, so they import nothing of ours"}
        proto:
          list-mode: lax
          files: ["${base-path}/proto/**", "!$test"]
          deny:
            - {pkg: github.com/lastcall-dev/lastcall, desc: proto imports nothing of ours}
        pipelines:
          list-mode: lax
          files: ["${base-path}/pipelines/**", "!$test"]
          allow:
            - github.com/lastcall-dev/lastcall/engine
            - github.com/lastcall-dev/lastcall/internal
            - github.com/lastcall-dev/lastcall/pipelines
          deny:
            - {pkg: github.com/lastcall-dev/lastcall, desc: pipelines may import only engine and internal}
        sources-and-actions:
          list-mode: lax
          files: ["${base-path}/sources/**", "${base-path}/actions/**", "!$test"]
          allow:
            - github.com/lastcall-dev/lastcall/engine
            - github.com/lastcall-dev/lastcall/internal
          deny:
            - {pkg: github.com/lastcall-dev/lastcall, desc: a source or action may import only engine and internal}
        plugins:
          list-mode: lax
          files: ["${base-path}/plugins/**", "!${base-path}/plugins/host/**", "!$test"]
          allow:
            - github.com/lastcall-dev/lastcall/engine
            - github.com/lastcall-dev/lastcall/proto
            - github.com/lastcall-dev/lastcall/plugins/sdk
            - github.com/lastcall-dev/lastcall/plugins/internal
            - github.com/lastcall-dev/lastcall/internal/servicedns
          deny:
            - {pkg: github.com/lastcall-dev/lastcall, desc: "a plugin may import only engine, proto and the SDK"}
        plugin-host:
          list-mode: lax
          files: ["${base-path}/plugins/host/**", "!$test"]
          allow:
            - github.com/lastcall-dev/lastcall/engine
            - github.com/lastcall-dev/lastcall/internal
            - github.com/lastcall-dev/lastcall/proto
            - github.com/lastcall-dev/lastcall/plugins
          deny:
            - {pkg: github.com/lastcall-dev/lastcall, desc: "the host may import only engine, proto and internal"}
        internal:
          list-mode: lax
          files: ["${base-path}/internal/**", "!$test"]
          allow:
            - github.com/lastcall-dev/lastcall/engine
            - github.com/lastcall-dev/lastcall/internal
          deny:
            - {pkg: github.com/lastcall-dev/lastcall, desc: internal may import only engine}
        drain-machine:
          list-mode: strict
          files: ["${base-path}/internal/drain/machine/**", "${base-path}/internal/drain/hold/**", "!$test"]
          allow:
            - cmp
            - encoding/json
            - errors
            - fmt
            - maps
            - slices
            - strings
            - time
            - k8s.io/api/
            - k8s.io/apimachinery/pkg/api/errors
            - k8s.io/apimachinery/pkg/types
            - github.com/lastcall-dev/lastcall/engine
            - github.com/lastcall-dev/lastcall/internal/drain/budgets
            - github.com/lastcall-dev/lastcall/internal/drain/machine
            - github.com/lastcall-dev/lastcall/internal/drain/policy
            - github.com/lastcall-dev/lastcall/internal/drain/result
            - github.com/lastcall-dev/lastcall/internal/drain/services
            - github.com/lastcall-dev/lastcall/internal/placement
            - github.com/lastcall-dev/lastcall/internal/timeutil
        drain-without-io:
          list-mode: lax
          files: ["${base-path}/internal/drain/**", "!${base-path}/internal/drain/cluster/**", "!$test"]
          deny:
            - {pkg: log, desc: only cluster logs}
            - {pkg: net/http, desc: only cluster does I/O}
            - {pkg: k8s.io/client-go, desc: only cluster does I/O}
            - {pkg: go.opentelemetry.io, desc: only cluster makes spans}
            - {pkg: github.com/lastcall-dev/lastcall/internal/deps, desc: only cluster does I/O}
            - {pkg: github.com/lastcall-dev/lastcall/internal/drain/cluster, desc: only cluster does I/O}
        commands:
          list-mode: lax
          files: ["${base-path}/cmd/**", "!${base-path}/cmd/lastcall/internal/builtin/**", "!$test"]
          allow:
            - github.com/lastcall-dev/lastcall/cmd
            - github.com/lastcall-dev/lastcall/deploy
            - github.com/lastcall-dev/lastcall/engine
            - github.com/lastcall-dev/lastcall/internal
            - github.com/lastcall-dev/lastcall/pipelines
            - github.com/lastcall-dev/lastcall/plugins/host
          deny:
            - {pkg: github.com/lastcall-dev/lastcall, desc: "only builtin names an action or a source, and nothing imports test/"}
