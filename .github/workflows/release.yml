# A tag such as v1.2.3 publishes the image and the chart to the repository's container registry.
name: release

on:
  push:
    tags: ["v[0-9]+.[0-9]+.[0-9]+"]

permissions:
  contents: read
  packages: write

jobs:
  release:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false

      - name: Check the tag against the package and the chart
        run: |
          version=${GITHUB_REF_NAME#v}
          grep -qx "__version__ = \"$version\"" exporter/memslope/__init__.py
          grep -qx "version: $version" helm/memslope/Chart.yaml
          grep -qx "appVersion: $version" helm/memslope/Chart.yaml
          {
            echo "VERSION=$version"
            echo "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}"
            echo "CHARTS=oci://ghcr.io/${GITHUB_REPOSITORY_OWNER,,}/charts"
          } >>"$GITHUB_ENV"

      - uses: azure/setup-helm@v4
      # Ubuntu forbids both by default. The tests attach to jobs that they start, and make user namespaces.
      - name: Allow ptrace and user namespaces
        run: sudo sysctl kernel.yama.ptrace_scope=0 kernel.apparmor_restrict_unprivileged_userns=0
      - run: make lint test

      - uses: docker/setup-qemu-action@v3
      - uses: docker/setup-buildx-action@v3
      - uses: docker/login-action@v3
        with:
          registry: ghcr.io
          username: ${{ github.actor }}
          password: ${{ github.token }}

      - name: Publish the image
        uses: docker/build-push-action@v6
        with:
          context: .
          platforms: linux/amd64,linux/arm64
          push: true
          sbom: true
          tags: ${{ env.IMAGE }}:${{ env.VERSION }}
          labels: |
            org.opencontainers.image.source=${{ github.server_url }}/${{ github.repository }}
            org.opencontainers.image.version=${{ env.VERSION }}
            org.opencontainers.image.revision=${{ github.sha }}

      - name: Publish the chart, set to that image
        env:
          TOKEN: ${{ github.token }}
        run: |
          sed -i "s|^  repository: memslope$|  repository: $IMAGE|" helm/memslope/values.yaml
          sed -i "s|runbookUrl: |&$GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/|" helm/memslope/values.yaml
          helm lint --strict helm/memslope
          helm package helm/memslope
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push "memslope-$VERSION.tgz" "$CHARTS"
