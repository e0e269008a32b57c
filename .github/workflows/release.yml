name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  ci:
    uses: ./.github/workflows/ci.yml

  archive:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 30
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: ./.github/actions/setup
    - run: make dist
    - uses: actions/upload-artifact@v4
      with:
        name: ${{ matrix.runner }}
        path: target/dist/*.tar.gz
        if-no-files-found: error

  publish:
    needs: [ci, archive]
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
    - uses: actions/checkout@v5
      with:
        persist-credentials: false
    - uses: actions/download-artifact@v5
      with:
        path: target/dist
        merge-multiple: true
    - run: make krew TAG="$GITHUB_REF_NAME" DIST_URL="$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/releases/download/$GITHUB_REF_NAME"
    - run: gh release create "$GITHUB_REF_NAME" --verify-tag --generate-notes target/dist/*
      env:
        GH_TOKEN: ${{ github.token }}
