# packaging/pack runs nfpm on this, in a directory where usr is an installation.
name: prorata
arch: ${ARCH}
version: ${PACKAGE_VERSION}
version_schema: none
release: "1"
section: admin
maintainer: The prorata project
license: Apache-2.0
description: |-
  Fractional GPUs for Nomad and containerd
  A job requests part of a GPU or NPU. Its unmodified CUDA program then gets an
  enforced memory limit and a guaranteed part of the GPU's compute time.

contents:
  - {src: usr/bin/*, dst: /usr/bin/}
  - {src: usr/lib/prorata, dst: /usr/lib/prorata, type: tree}
  - {src: usr/lib/systemd/system/prorata.service, dst: /usr/lib/systemd/system/}
  - {src: usr/share/doc/prorata, dst: /usr/share/doc/prorata, type: tree}
  - {src: usr/share/doc/prorata/LICENSE, dst: /usr/share/doc/prorata/copyright, packager: deb}
  - {src: usr/share/bash-completion/completions/prorata, dst: /usr/share/bash-completion/completions/}
  - {src: usr/share/fish/vendor_completions.d/prorata.fish, dst: /usr/share/fish/vendor_completions.d/}
  - {src: usr/share/zsh/site-functions/_prorata, dst: /usr/share/zsh/vendor-completions/, packager: deb}
  - {src: usr/share/zsh/site-functions/_prorata, dst: /usr/share/zsh/site-functions/, packager: rpm}
  - {dst: /etc/prorata, type: dir}
  - {src: packaging/config.yaml, dst: /etc/prorata/config.yaml, type: config|noreplace, file_info: {mode: 0o644}}
  # It may come to hold NOMAD_TOKEN.
  - {src: packaging/hypervisor.env, dst: /etc/prorata/hypervisor.env, type: config|noreplace, file_info: {mode: 0o600}}

scripts:
  postinstall: packaging/after-install
  preremove: packaging/before-remove
  postremove: packaging/after-remove

# An older systemd does not know RuntimeDirectoryPreserve, and would delete the tenants' grants.
deb:
  breaks: [systemd (<< 235)]
rpm:
  buildhost: localhost
overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})"]
  rpm:
    depends: ["glibc >= ${GLIBC}"]
    conflicts: [systemd < 235]
