# shellcheck shell=bash
# Installs what building nodeboot, deploy/quickstart and tests/run need, on Debian or Ubuntu. Source it.

build_packages=(build-essential pkg-config libvirt-dev ca-certificates curl)

# Prints what a host of this architecture needs to run VMs. nodeboot's package depends on these.
host_packages() {
    local qemu=qemu-system
    case $(dpkg --print-architecture) in
    amd64) qemu="qemu-system-x86" ;;
    arm64) qemu="qemu-system-arm qemu-efi-aarch64" ;;
    esac
    echo "crun dnsmasq-base e2fsprogs iproute2 keepalived libvirt-daemon-system nftables $qemu"
}

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_packages [PACKAGE...]: these, and those that build nodeboot.
install_packages() {
    local package missing=()
    for package in "${build_packages[@]}" "$@"; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0
    echo "Installing with apt: ${missing[*]}"
    as_root apt-get update -qq
    if [[ " ${missing[*]} " == *" qemu-system-x86 "* ]]; then
        # A qemu-utils from backports conflicts with it.
        missing+=("qemu-utils=$(LC_ALL=C apt-cache policy qemu-system-x86 | awk '/Candidate/ { print $2 }')")
        echo "Installing with apt, in place of any other version: ${missing[-1]}"
    fi
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -qq -y --no-install-recommends --allow-downgrades "${missing[@]}" >/dev/null
}

# install_lab_packages [PACKAGE...]: these, and those that build and run the lab's guests.
install_lab_packages() {
    local host boot_loader=systemd-boot-efi
    if [[ $(dpkg --print-architecture) != amd64 ]]; then
        echo "error: the lab's guests need an x86-64 machine; to install a host, see docs/getting-started.md" >&2
        return 1
    fi
    # Ubuntu 22.04 has it in systemd's own package.
    ! grep -qx VERSION_CODENAME=jammy /etc/os-release || boot_loader=systemd
    read -ra host < <(host_packages)
    install_packages "${host[@]}" libvirt-clients ovmf iptables mmdebstrap debian-archive-keyring \
        syslinux syslinux-common "$boot_loader" mtools dosfstools e2fsprogs fdisk cpio kmod "$@"
}

# download URL FILE CHECKSUM_URL
download() {
    local sums
    curl -fsSL --retry 3 -o "$2" "$1"
    sums=$(curl -fsSL --retry 3 "$3")
    [[ $sums == *"$(sha256sum <"$2" | cut -d ' ' -f 1)"* ]] || {
        echo "error: $1 does not match $3" >&2
        return 1
    }
}

install_rust() {
    local wanted has installer url
    wanted=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' Cargo.toml)
    PATH=$PATH:$HOME/.cargo/bin
    has=$(cargo --version 2>/dev/null | cut -d ' ' -f 2) || true
    printf '%s\n' "$wanted" "$has" | sort -CV && return
    echo "Installing with rustup, for this user: Rust $wanted"
    if ! command -v rustup >/dev/null; then
        installer=$(mktemp -d)/rustup-init
        url=https://static.rust-lang.org/rustup/dist/$(uname -m)-unknown-linux-gnu/rustup-init
        download "$url" "$installer" "$url.sha256"
        chmod +x "$installer"
        "$installer" -y --no-modify-path --default-toolchain none
    fi
    PATH=$HOME/.cargo/bin:$PATH
    rustup toolchain install "$wanted"
    export RUSTUP_TOOLCHAIN=$wanted
}
