#!/bin/sh
# Gets a Redis server where the PATH has none.
set -eu
. scripts/conda.sh

if has redis-server || has valkey-server; then
    exit
fi
echo "There is no redis-server on the PATH, so I am getting one."

# conda-forge comes first: it needs no root, and starts no system service.
if { has micromamba || has mamba || has conda; } && conda_install redis redis-server; then
    mkdir -p "$TOOLS/bin"
    ln -sf ../redis/bin/redis-server ../redis/bin/redis-cli "$TOOLS/bin/"
    exit
fi

run() {
    echo "Running: $*"
    "$@"
}
[ "$(id -u)" = 0 ] && sudo= || sudo=sudo
if has brew; then
    run brew install redis
elif has apt-get; then
    run $sudo apt-get update -qq
    run $sudo apt-get install -y -qq redis-server
elif has dnf; then
    run $sudo dnf install -y valkey || run $sudo dnf install -y redis
elif has pacman; then
    run $sudo pacman -S --noconfirm valkey
elif has apk; then
    run $sudo apk add redis
else
    echo "I know no package manager here. Install Redis 6.2 or later, or Valkey, and try again." >&2
    exit 1
fi
