name: CI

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
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cache/hothouse-ci
            ~/.cargo/registry
          key: ${{ hashFiles('Cargo.lock', '.ci/requirements.txt', 'kernels/requirements.txt') }}
      # The oldest Rust that Cargo.toml allows, so that a new lint cannot fail an old commit.
      - run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)"
      - run: .ci/run
