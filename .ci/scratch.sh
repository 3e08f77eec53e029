# Sourced by the checks that use the crate as it would be published. It leaves them in a new scratch
# folder, with the unpacked crate in package/ and the repository's path in $root.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
scratch=$(mktemp -d)
trap 'rm -r "$scratch"' EXIT
cd "$scratch"

cargo package --manifest-path "$root/Cargo.toml" -p spawn-bounded --allow-dirty --no-verify --target-dir packaging
mkdir package
# Packaged files have a fixed date, by which cargo would take changed sources for built ones.
tar -xmzf packaging/package/*.crate -C package --strip-components 1
export CARGO_TARGET_DIR=$root/target/$(basename "$0")
