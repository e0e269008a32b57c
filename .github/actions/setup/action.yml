name: Set up
description: Installs the Rust version that Cargo.toml names, and micromamba for all other tools.
runs:
  using: composite
  steps:
  - shell: bash
    run: rustup default "$(sed -n 's/^rust-version = "\(.*\)"$/\1/p' Cargo.toml)"
  - uses: mamba-org/setup-micromamba@v2
    with:
      init-shell: none
