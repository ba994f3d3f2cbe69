version: "2"

run:
  build-tags: [vm, compat]

linters:
  default: standard
  enable:
    - bodyclose
    - depguard
    - errorlint
    - lll
    - misspell
    - nilerr
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    errorlint:
      # NVML's return codes are errors, and are compared as the numbers that they are.
      comparison: false
    lll:
      line-length: 120
      tab-width: 4
    # The layers of docs/internals/architecture.md. In each rule, what is allowed is an exception to what is denied.
    depguard:
      rules:
        base:
          list-mode: lax
          files:
            - "${config-path}/internal/base/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "internal/base knows nothing of the product"}
          allow:
            - github.com/prorata-gpu/prorata/internal/base
        scheduler:
          list-mode: lax
          files:
            - "${config-path}/scheduler/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "the scheduler stands alone"}
          allow:
            - github.com/prorata-gpu/prorata/scheduler
        device:
          list-mode: lax
          files:
            - "${config-path}/device/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "devices are below everything but internal/base"}
          allow:
            - github.com/prorata-gpu/prorata/device
            - github.com/prorata-gpu/prorata/internal/base
        api:
          list-mode: lax
          files:
            - "${config-path}/api/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "the API has only contracts below it"}
          allow:
            - github.com/prorata-gpu/prorata/device$
            - github.com/prorata-gpu/prorata/scheduler$
        internal:
          list-mode: lax
          files:
            - "${config-path}/internal/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "shared packages are below the services"}
          allow:
            - github.com/prorata-gpu/prorata/api
            - github.com/prorata-gpu/prorata/device
            - github.com/prorata-gpu/prorata/scheduler
            - github.com/prorata-gpu/prorata/internal
        hypervisor:
          list-mode: lax
          files:
            - "${config-path}/hypervisor/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "no service imports another"}
          allow:
            - github.com/prorata-gpu/prorata/api
            - github.com/prorata-gpu/prorata/device
            - github.com/prorata-gpu/prorata/scheduler
            - github.com/prorata-gpu/prorata/internal
            - github.com/prorata-gpu/prorata/hypervisor
        operator:
          list-mode: lax
          files:
            - "${config-path}/operator/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "no service imports another"}
          allow:
            - github.com/prorata-gpu/prorata/api
            - github.com/prorata-gpu/prorata/device
            - github.com/prorata-gpu/prorata/scheduler
            - github.com/prorata-gpu/prorata/internal
            - github.com/prorata-gpu/prorata/operator
        driver:
          list-mode: lax
          files:
            - "${config-path}/driver/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "no service imports another"}
          allow:
            - github.com/prorata-gpu/prorata/api
            - github.com/prorata-gpu/prorata/device
            - github.com/prorata-gpu/prorata/scheduler
            - github.com/prorata-gpu/prorata/internal
            - github.com/prorata-gpu/prorata/driver
        shim:
          list-mode: lax
          files:
            - "${config-path}/shim/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "no service imports another"}
          allow:
            - github.com/prorata-gpu/prorata/api
            - github.com/prorata-gpu/prorata/device
            - github.com/prorata-gpu/prorata/scheduler
            - github.com/prorata-gpu/prorata/internal
            - github.com/prorata-gpu/prorata/shim
        hooks:
          list-mode: lax
          files:
            - "${config-path}/hooks/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "no service imports another"}
          allow:
            - github.com/prorata-gpu/prorata/api
            - github.com/prorata-gpu/prorata/device
            - github.com/prorata-gpu/prorata/scheduler
            - github.com/prorata-gpu/prorata/internal
            - github.com/prorata-gpu/prorata/hooks
        worker:
          list-mode: lax
          files:
            - "${config-path}/worker/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata, desc: "no service imports another"}
          allow:
            - github.com/prorata-gpu/prorata/api
            - github.com/prorata-gpu/prorata/device
            - github.com/prorata-gpu/prorata/scheduler
            - github.com/prorata-gpu/prorata/internal
            - github.com/prorata-gpu/prorata/worker
        below-commands:
          list-mode: lax
          files:
            - "${config-path}/internal/**"
            - "${config-path}/hypervisor/**"
            - "${config-path}/operator/**"
            - "${config-path}/driver/**"
            - "${config-path}/shim/**"
            - "${config-path}/hooks/**"
            - "${config-path}/worker/**"
            - "!${config-path}/internal/cli/**"
            - "!${config-path}/internal/testbed/**"
            - "!${config-path}/operator/show/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata/internal/cli, desc: "it is for commands alone"}
            - {pkg: github.com/prorata-gpu/prorata/internal/simroot, desc: "product code has no branch for the simulator"}
            - {pkg: github.com/prorata-gpu/prorata/internal/testbed, desc: "it is for tests and tools alone"}
        hypervisor-records:
          list-mode: lax
          files:
            - "${config-path}/hypervisor/internal/deadline/**"
            - "${config-path}/hypervisor/internal/process/**"
            - "${config-path}/hypervisor/internal/ledger/**"
            - "${config-path}/hypervisor/internal/grantdir/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata/hypervisor, desc: "records and directories are below the components"}
          allow:
            - github.com/prorata-gpu/prorata/hypervisor/internal/deadline
            - github.com/prorata-gpu/prorata/hypervisor/internal/process
            - github.com/prorata-gpu/prorata/hypervisor/internal/ledger
        hypervisor-inventory:
          list-mode: lax
          files:
            - "${config-path}/hypervisor/internal/inventory/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata/hypervisor, desc: "data flows from the inventory"}
          allow:
            - github.com/prorata-gpu/prorata/hypervisor/internal/deadline
        hypervisor-readers:
          list-mode: lax
          files:
            - "${config-path}/hypervisor/internal/placement/**"
            - "${config-path}/hypervisor/internal/enforcer/**"
            - "${config-path}/hypervisor/internal/partition/**"
            - "${config-path}/hypervisor/internal/timeslice/**"
            - "${config-path}/hypervisor/internal/swap/**"
            - "${config-path}/hypervisor/internal/tenantsock/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata/hypervisor, desc: "these come before the allocator"}
          allow:
            - github.com/prorata-gpu/prorata/hypervisor/internal/deadline
            - github.com/prorata-gpu/prorata/hypervisor/internal/process
            - github.com/prorata-gpu/prorata/hypervisor/internal/ledger
            - github.com/prorata-gpu/prorata/hypervisor/internal/grantdir
            - github.com/prorata-gpu/prorata/hypervisor/internal/inventory
            - github.com/prorata-gpu/prorata/hypervisor/internal/placement
            - github.com/prorata-gpu/prorata/hypervisor/internal/timeslice/policy
            - github.com/prorata-gpu/prorata/hypervisor/internal/swap/
        hypervisor-allocator:
          list-mode: lax
          files:
            - "${config-path}/hypervisor/internal/allocator/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata/hypervisor, desc: "the allocator gets samples and tasks as plain data"}
          allow:
            - github.com/prorata-gpu/prorata/hypervisor/internal/deadline
            - github.com/prorata-gpu/prorata/hypervisor/internal/process
            - github.com/prorata-gpu/prorata/hypervisor/internal/ledger
            - github.com/prorata-gpu/prorata/hypervisor/internal/grantdir
            - github.com/prorata-gpu/prorata/hypervisor/internal/inventory
            - github.com/prorata-gpu/prorata/hypervisor/internal/placement
            - github.com/prorata-gpu/prorata/hypervisor/internal/partition
        hypervisor-followers:
          list-mode: lax
          files:
            - "${config-path}/hypervisor/internal/accounting/**"
            - "${config-path}/hypervisor/internal/nomadsync/**"
            - "${config-path}/hypervisor/internal/cgrouplimit/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata/hypervisor, desc: "these come before the status"}
          allow:
            - github.com/prorata-gpu/prorata/hypervisor/internal/deadline
            - github.com/prorata-gpu/prorata/hypervisor/internal/process
            - github.com/prorata-gpu/prorata/hypervisor/internal/ledger
            - github.com/prorata-gpu/prorata/hypervisor/internal/grantdir
            - github.com/prorata-gpu/prorata/hypervisor/internal/inventory
            - github.com/prorata-gpu/prorata/hypervisor/internal/enforcer
        hypervisor-preemption:
          list-mode: lax
          files:
            - "${config-path}/hypervisor/internal/preemption/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata/hypervisor, desc: "preemption gets the host as plain data"}
          allow:
            - github.com/prorata-gpu/prorata/hypervisor/internal/ledger
            - github.com/prorata-gpu/prorata/hypervisor/internal/placement
        hypervisor-status:
          list-mode: lax
          files:
            - "${config-path}/hypervisor/internal/status/**"
            - "!$test"
          deny:
            - {pkg: github.com/prorata-gpu/prorata/hypervisor, desc: "the status comes before the routes"}
          allow:
            - github.com/prorata-gpu/prorata/hypervisor/internal/swap$
            - github.com/prorata-gpu/prorata/hypervisor/internal/deadline
            - github.com/prorata-gpu/prorata/hypervisor/internal/process
            - github.com/prorata-gpu/prorata/hypervisor/internal/ledger
            - github.com/prorata-gpu/prorata/hypervisor/internal/grantdir
            - github.com/prorata-gpu/prorata/hypervisor/internal/inventory
            - github.com/prorata-gpu/prorata/hypervisor/internal/enforcer
            - github.com/prorata-gpu/prorata/hypervisor/internal/allocator
            - github.com/prorata-gpu/prorata/hypervisor/internal/accounting
            - github.com/prorata-gpu/prorata/hypervisor/internal/cgrouplimit
        pure:
          list-mode: lax
          files:
            - "${config-path}/scheduler/**"
            - "${config-path}/operator/planner/**"
            - "${config-path}/hypervisor/internal/placement/**"
            - "${config-path}/hypervisor/internal/status/**"
            - "${config-path}/hypervisor/internal/timeslice/policy/**"
            - "${config-path}/hypervisor/internal/swap/policy/**"
            - "${config-path}/internal/sizing/**"
            - "!$test"
          deny:
            - {pkg: os, desc: "decisions do no I/O"}
            - {pkg: net, desc: "decisions do no I/O"}
            - {pkg: syscall, desc: "decisions do no I/O"}
            - {pkg: golang.org/x/sys, desc: "decisions do no I/O"}
        api-client:
          list-mode: lax
          files:
            - "${config-path}/api/**"
            - "!$test"
          deny:
            - {pkg: net/http, desc: "it would add 2 ms to the start of every container"}
        licence:
          list-mode: lax
          deny:
            - {pkg: github.com/hashicorp/nomad, desc: "it is not under an open-source licence"}
          allow:
            - github.com/hashicorp/nomad/api

formatters:
  enable:
    - gofmt
    - goimports
  settings:
    goimports:
      local-prefixes:
        - github.com/prorata-gpu/prorata

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
