# A tag such as v0.1.0 becomes a release with the wheel, and a CPU and a CUDA image.
name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  version:
    name: The tag is the package's version
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - run: |
          if ! grep -qxF "version = ${GITHUB_REF_NAME#v}" setup.cfg; then
            echo "::error::The tag $GITHUB_REF_NAME is not the version in setup.cfg."
            exit 1
          fi
      - if: vars.IMAGE_REGISTRY == ''
        run: |
          echo "::error::Set the variable IMAGE_REGISTRY to the host of GitHub's container registry."
          exit 1

  tests:
    needs: version
    uses: ./.github/workflows/tests.yml

  images:
    needs: tests
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    permissions:
      contents: read
      packages: write
    strategy:
      matrix:
        cuda: ["", "12.9"]
    env:
      CUDA: ${{ matrix.cuda }}
    steps:
      - uses: actions/checkout@v4
      - name: Make room for CUDA
        if: matrix.cuda != ''
        run: sudo rm -rf /usr/local/lib/android /usr/share/dotnet /usr/local/.ghcup
      - run: make docker-check DOCKER_CHECK="--engine=docker --cuda=$CUDA"
      - name: Push the image that was checked
        env:
          REGISTRY: ${{ vars.IMAGE_REGISTRY }}
          TOKEN: ${{ github.token }}
        run: |
          echo "$TOKEN" | docker login "$REGISTRY" --username "$GITHUB_ACTOR" --password-stdin
          for version in "${GITHUB_REF_NAME#v}" latest; do
            name="$REGISTRY/${GITHUB_REPOSITORY,,}:$version${CUDA:+-cuda$CUDA}"
            docker tag multiview-caption "$name"
            docker push "$name"
          done

  release:
    needs: images
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
          path: dist/
      - run: gh release create "$GITHUB_REF_NAME" dist/* --verify-tag --generate-notes
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
