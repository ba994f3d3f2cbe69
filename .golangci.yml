version: "2"

run:
  build-tags: [vm]

linters:
  default: standard
  enable:
    - bodyclose
    - errorlint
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
