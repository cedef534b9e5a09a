# Sourced by the other scripts, from the root of the checkout.
TOOLS=$PWD/.tools

has() {
    command -v "$1" >/dev/null
}

# conda_install NAME PACKAGE: put a conda-forge package in .tools/NAME, unless that is done.
conda_install() {
    [ -e "$TOOLS/$1/.installed" ] && return
    for installer in micromamba mamba conda; do
        has $installer || continue
        echo "Installing $2 from conda-forge into .tools/$1" >&2
        rm -rf "${TOOLS:?}/$1"
        $installer create --quiet --yes --prefix "$TOOLS/$1" \
            --override-channels --channel conda-forge "$2" >&2 || return
        touch "$TOOLS/$1/.installed"
        return
    done
    echo "Installing $2 needs micromamba, mamba or conda on the PATH." >&2
    return 1
}
