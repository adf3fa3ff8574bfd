name: build

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: rustup update stable
      - run: scripts/check

  package:
    strategy:
      fail-fast: false
      matrix:
        # The older Ubuntu gives a binary that runs on older C libraries.
        os: [ubuntu-22.04, ubuntu-22.04-arm, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    defaults:
      run:
        shell: bash
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: rustup update stable
      - name: Train both products
        id: train
        if: runner.os == 'Linux'
        run: |
          for product in command package; do
            flags=$(scripts/train $product)
            echo "$product=$flags" >>"$GITHUB_OUTPUT"
          done
      - name: Build the command, and run a batch with it
        run: cargo run --release --locked -- demo
        env:
          RUSTFLAGS: ${{ steps.train.outputs.command }}
      - uses: actions/upload-artifact@v4
        with:
          name: command-${{ matrix.os }}
          path: |
            target/release/paceline
            target/release/paceline.exe
      - uses: PyO3/maturin-action@v1
        with:
          args: --release --locked --out dist --target-dir target-wheel
          manylinux: "2_28"
        env:
          RUSTFLAGS: ${{ steps.train.outputs.package }}
      - name: Install the wheel, and run a batch with it
        run: |
          python -m pip install --no-index --find-links dist paceline
          python -m paceline demo
      - uses: actions/upload-artifact@v4
        with:
          name: wheel-${{ matrix.os }}
          path: dist
