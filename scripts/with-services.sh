#!/bin/sh
# Runs a command with OpenSearch installed, and a Java that Spark accepts.
set -eu
. scripts/conda.sh

if ! "${JAVA_HOME:+$JAVA_HOME/bin/}java" -version 2>&1 | grep -Eq 'version "(17|21)[."]'; then
    conda_install java openjdk=17
    export JAVA_HOME="$TOOLS/java/lib/jvm"
fi

conda_install opensearch opensearch=3.5.0
export ETL_OPENSEARCH_HOME="$TOOLS/opensearch"

# OpenSearch refuses to run as root, and another user may not be able to enter the checkout.
if [ "$(id -u)" = 0 ]; then
    copy=$(mktemp -d /tmp/etl-opensearch-XXXXXX)
    trap 'rm -rf "$copy"' EXIT
    trap 'exit 130' INT TERM
    cp -al "$ETL_OPENSEARCH_HOME/." "$copy" 2>/dev/null || cp -a "$ETL_OPENSEARCH_HOME/." "$copy"
    chmod -R a+rX "$copy"
    ETL_OPENSEARCH_HOME=$copy
fi
"$@"
