name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  full:
    name: The full install
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: make deploy-check
      - run: .ci/run

  wheel:
    name: The wheel, in a pip install
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pipx run build
      - run: pipx run twine check --strict dist/*
      - name: Caption a photo with the installed wheel, away from the source
        run: |
          pip install dist/*.whl
          cd "$RUNNER_TEMP"
          caption-images "$GITHUB_WORKSPACE/docs/report.jpg" --model starter
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist/
          if-no-files-found: error

  image:
    name: The image
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: make docker-check DOCKER_CHECK=--engine=docker
