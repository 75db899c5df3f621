# shellcheck shell=bash
# Installs what the tests and benchmarks need. Source it from the repository's root.
# shellcheck source=deploy/prepare.sh
source deploy/prepare.sh

lab=${CARGO_TARGET_DIR:-target}/lab

# Takes what is on PATH, or else conda-forge's builds, or else the makers' own.
install_kubernetes() {
    local folder=$lab/kubernetes program url etcd=etcd-v3.6.5-linux-amd64
    local programs=(etcd kube-apiserver kube-controller-manager kube-scheduler kubeadm kubectl kubelet helm)
    PATH=$PATH:$folder/bin type "${programs[@]}" >/dev/null 2>&1 && return
    echo "Installing into $folder: ${programs[*]}"
    if command -v micromamba >/dev/null; then
        rm -rf "$folder"
        micromamba create -q -y -p "$(realpath -m "$folder")" -c conda-forge \
            kubernetes-server kubernetes-client kubernetes-helm etcd
        return
    fi
    mkdir -p "$folder/bin"
    for program in "${programs[@]:1:6}"; do
        url=https://dl.k8s.io/release/v1.34.1/bin/linux/amd64/$program
        download "$url" "$folder/$program" "$url.sha256"
        install "$folder/$program" "$folder/bin"
    done
    url=https://github.com/etcd-io/etcd/releases/download/v3.6.5
    download "$url/$etcd.tar.gz" "$folder/etcd.tar.gz" "$url/SHA256SUMS"
    tar -xzf "$folder/etcd.tar.gz" -C "$folder/bin" --strip-components 1 "$etcd/etcd"
    url=https://get.helm.sh/helm-v4.2.0-linux-amd64.tar.gz
    download "$url" "$folder/helm.tar.gz" "$url.sha256sum"
    tar -xzf "$folder/helm.tar.gz" -C "$folder/bin" --strip-components 1 linux-amd64/helm
}

install_s3_server() {
    local folder=$lab/s3 url=https://dl.min.io/server/minio/release/linux-amd64/minio
    [[ ! -x $folder/bin/minio ]] || return 0
    echo "Installing into $folder: minio"
    if command -v micromamba >/dev/null; then
        rm -rf "$folder"
        micromamba create -q -y -p "$(realpath -m "$folder")" -c conda-forge minio-server
    else
        mkdir -p "$folder"
        download "$url" "$folder/minio" "$url.sha256sum"
        install -D "$folder/minio" "$folder/bin/minio"
    fi
}

# install_cargo_tool NAME VERSION
install_cargo_tool() {
    local folder
    folder=$(realpath -m "$lab/$1")
    PATH=$PATH:$folder/bin
    command -v "$1" >/dev/null && return
    echo "Installing into $lab/$1: $1"
    if command -v micromamba >/dev/null; then
        micromamba create -q -y -p "$folder" -c conda-forge "$1=$2"
    else
        cargo install --locked --root "$folder" "$1" --version "~$2"
    fi
}

# build_image SCRIPT [NAME]
build_image() {
    as_root env "PATH=$PATH:/usr/sbin" "$@" "$lab" >/dev/null
}

build_guests() {
    local guest
    for guest in small debian; do
        build_image tests/guests/build "$guest"
    done
}

# What only the slow tests use.
build_slow_images() {
    build_image tests/guests/build signed
    build_image tests/guests/build debian13
    build_image tests/guests/packages
    build_image tests/images/build debian
    build_image tests/images/build nginx
    build_image tests/images/build postgres
    build_image tests/lab/emulated/build
    tests/release/build "$lab" >/dev/null
}

# prepare [PACKAGE...]
prepare() {
    install_lab_packages apache2-utils busybox-static bzip2 docker-registry erofs-utils gpg gpg-agent \
        ignition jq lbzip2 libcap2-bin lua-check lua5.1 netcat-traditional nginx-light openssh-client openssl \
        pigz procps prometheus restic shellcheck skopeo strace swtpm swtpm-tools systemd xz-utils zstd "$@"
    install_rust
    mkdir -p "$lab"
    install_kubernetes
    install_s3_server
    install_cargo_tool cargo-nextest 0.9
}
