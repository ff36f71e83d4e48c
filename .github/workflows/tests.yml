name: Tests

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:
  schedule:
    - cron: "17 4 * * 1" # a new release of a dependency can break an unchanged project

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
      - run: make lint
      - run: make test

  wheel:
    name: The wheel, with the newest packages
    runs-on: ubuntu-24.04
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: make test-wheel
      - run: pipx run twine check --strict build/wheel-test/dist/*
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: build/wheel-test/dist/
          if-no-files-found: error

  image:
    name: The image
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
      - run: make docker-check DOCKER_CHECK=--engine=docker
