# Builds and tries the wheels and the source distribution. A version tag also drafts a release with them.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { os: ubuntu-24.04, options: --zig --compatibility manylinux2014 }
          - { os: ubuntu-24.04-arm, options: --zig --compatibility manylinux2014 }
          - { os: macos-15, options: "" }
          - { os: macos-15-intel, options: "" }
          - { os: windows-2025, options: "" }
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: python -m pip install "pip>=25.1" && python -m pip install --group release
      - run: maturin build --release --locked --out dist ${{ matrix.options }}
      - run: POLYKERN_WHEEL=$(echo dist/*.whl) pytest --confcutdir tests/packages tests/packages -k the_wheel
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.os }}
          path: dist

  source:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.10"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: python -m pip install "pip>=25.1" && python -m pip install --group release
      - run: pytest --confcutdir tests/packages tests/packages -k the_source
      - run: maturin sdist --out dist
      - uses: actions/upload-artifact@v4
        with:
          name: source
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: [wheel, source]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          path: dist
          merge-multiple: true
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --verify-tag --repo "$GITHUB_REPOSITORY"
        env:
          GH_TOKEN: ${{ github.token }}
