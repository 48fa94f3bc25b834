#!/usr/bin/env bash
# Builds the image with buildah, runs a job in it as the image's user, and removes it again.
#
#   docker/check.sh [BASE_IMAGE [BUILD_ARGUMENT...] [-- RUN_ARGUMENT...]]
#
# The arguments go to `buildah build` and `buildah run`. An empty BASE_IMAGE is the Dockerfile's.
# Where no container runtime works, set STORAGE_DRIVER=vfs and BUILDAH_ISOLATION=chroot.
set -euo pipefail
cd "$(dirname "$0")/.."

build=(${1:+--build-arg "BASE_IMAGE=$1"})
shift || true
while (($#)) && [[ $1 != -- ]]; do
    build+=("$1")
    shift
done
shift || true

name=cotea-check-$$
trap 'buildah rm "$name" || true; buildah rmi "$name" || true' EXIT
buildah build --file docker/Dockerfile --tag "$name" "${build[@]}" .
buildah from --pull-never --name "$name" "$name"

# The server, its worker and the client all run in the image, on the demo's digits.
buildah run "$@" "$name" -- bash -euxc '
    test "$(id -u)" = 10001
    pip check
    cotea demo --write-data /data
    port=$(python -c "import socket; print(socket.create_server((\"127.0.0.1\", 0)).getsockname()[1])")
    export COTEA_URL=http://127.0.0.1:$port
    cotea serve --port "$port" &
    trap "kill $!; wait" EXIT
    for _ in {1..120}; do cotea jobs 2>/dev/null && break || sleep 1; done
    cotea submit /data/job.json --steps 150
    cotea predict /data/optdigits/test/0/0000.png
'
echo "The image built, trained a model and served it."
