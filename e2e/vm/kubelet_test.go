//go:build vm

package vm

import (
	"fmt"
	"testing"

	"github.com/prorata-gpu/prorata/api"
)

// A RuntimeClass needs an API server, so prorata is the default handler. The image serves as the pause image too.
const criSettings = `
[plugins."io.containerd.grpc.v1.cri"]
  sandbox_image = "` + image + `"
[plugins."io.containerd.grpc.v1.cri".containerd]
  default_runtime_name = "prorata"
`

// With the host's network, the pod needs no CNI plugin.
const podManifest = `apiVersion: v1
kind: Pod
metadata:
  name: holder
  annotations: {prorata/shares: "%d", prorata/containers: cuda}
spec:
  hostNetwork: true
  containers:
    - name: cuda
      image: %s
      imagePullPolicy: Never
      command: [/bin/sh, -c, %q]
      securityContext:
        readOnlyRootFilesystem: true
        runAsNonRoot: true
        capabilities: {drop: [ALL]}
`

func ctrExec(grant api.Grant) string {
	return "ctr --namespace k8s.io tasks exec --exec-id check " + grant.Container.ID
}

func runPod(t *testing.T, h *host) {
	h.write(t, "/etc/containerd/config.toml", h.sh(t, "cat "+examples+"/containers/containerd-1.6.toml")+criSettings)
	manifest := fmt.Sprintf(podManifest, podShares, image, holdHalf(imageProbe))
	h.write(t, "/etc/kubernetes/manifests/holder.yaml", manifest)
	h.sh(t, `systemctl restart containerd
		ctr --namespace k8s.io images import image.tar
		systemctl enable --now kubelet`)

	grant := h.awaitHolder(t, podShares)
	equal(t, "the container's name", grant.Container.PodNamespace+"/"+grant.Container.Name, "default/cuda")
	contains(t, h.sh(t, fmt.Sprintf("cat /proc/%d/cgroup", grant.Process.PID)), "0::/kubepods.slice/", ".scope")
	n := &tenant{name: "kubelet", shares: podShares, probe: imageProbe, exec: ctrExec(grant), isolated: true}
	n.afterReboot = func(t *testing.T) { n.exec = ctrExec(h.awaitHolder(t, podShares)) }
	h.admit(t, n)
}
