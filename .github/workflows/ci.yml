name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      # .ci/run takes Kubernetes, cosign, helm and the linters from conda-forge.
      - uses: mamba-org/setup-micromamba@v2
      - name: Install Rust
        run: |
          rustup toolchain install 1.95 --profile minimal --component clippy,rustfmt
          rustup default 1.95
      # The tests with real pods need root and bridge filtering.
      - name: Run .ci/run
        run: |
          sudo modprobe br_netfilter
          sudo env "PATH=$PATH" "HOME=$HOME" bash .ci/run
