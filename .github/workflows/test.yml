name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    # The tests rebuild the eBPF objects and compare them byte for byte with the committed ones, so they
    # need the rustc and the LLVM that dnsebpf/bpf/toolchain.txt names. Debian 12 has that LLVM, and also
    # the guest kernels, whose tests may not be skipped in CI.
    container:
      image: rust:1.95.0-bookworm
      options: --privileged
    steps:
      - uses: actions/checkout@v4
        with: { fetch-depth: 0 } # The tests build each release from git history.
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$PWD"
      - run: rustup component add clippy rustfmt rust-src
      # An Ubuntu host keeps unconfined processes from using user namespaces.
      - run: echo 0 > /proc/sys/kernel/apparmor_restrict_unprivileged_userns
      - run: cargo xtask test

  image:
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - run: docker build --tag dnsebpf .
      - run: docker run --rm dnsebpf --version
