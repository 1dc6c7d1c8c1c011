# Runs every lint and test that needs no GPU, on each change.
name: check

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: check-${{ github.ref }}
  cancel-in-progress: true

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          # The last that PyTorch 2.1 has wheels for.
          python-version: "3.11"
      - name: Make room for three releases of PyTorch
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - run: rustup toolchain install 1.95 --profile default && rustup default 1.95
      - run: scripts/check
      - run: scripts/check-torch
