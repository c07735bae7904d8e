version: "2"

run:
  build-tags: [e2e]
  # Wait for a run in another checkout rather than fail on its lock.
  allow-serial-runners: true

linters:
  default: standard
  enable:
    - copyloopvar
    - errorlint
    - gocritic
    - intrange
    - misspell # with no locale, so British and American spellings both pass
    - nolintlint
    - revive
    - unconvert
    - unparam
    - usestdlibvars
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets: [std-error-handling]

formatters:
  enable: [gofmt, goimports]
  settings:
    goimports:
      local-prefixes: [k8s.io/autoscaler/cluster-autoscaler]

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
