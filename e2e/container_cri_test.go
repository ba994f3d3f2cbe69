package e2e

import (
	"fmt"
	"os"
	"regexp"
	"strings"
	"testing"

	"go.yaml.in/yaml/v4"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	cri "k8s.io/cri-api/pkg/apis/runtime/v1"
)

// pod is what a kubelet would make of the example.
type pod struct {
	*containerd
	client  cri.RuntimeServiceClient
	config  *cri.PodSandboxConfig
	sandbox string
}

func (c *containerd) runPod(cgroupParent string) pod {
	t := c.t
	t.Helper()
	var class struct {
		Metadata struct{ Name string }
		Handler  string
	}
	var manifest struct {
		Metadata struct {
			Name, Namespace string
			Annotations     map[string]string
		}
		Spec struct {
			Class string `yaml:"runtimeClassName"`
		}
	}
	documents := yaml.NewDecoder(strings.NewReader(readText(t, examples+"pod.yaml")))
	check(t, documents.Decode(&class))
	check(t, documents.Decode(&manifest))
	equal(t, "the pod's class", manifest.Spec.Class, class.Metadata.Name)

	conn, err := grpc.NewClient("unix://"+c.path(containerdSocket), grpc.WithTransportCredentials(insecure.NewCredentials()))
	check(t, err)
	t.Cleanup(func() { check(t, conn.Close()) })
	eventually(t, func() error {
		image, err := cri.NewImageServiceClient(conn).ImageStatus(t.Context(), &cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: imageName}})
		if image.GetImage() == nil {
			return fmt.Errorf("CRI lacks the image: %w", err)
		}
		return nil
	})
	p := pod{containerd: c, client: cri.NewRuntimeServiceClient(conn), config: &cri.PodSandboxConfig{
		Metadata:     &cri.PodSandboxMetadata{Name: manifest.Metadata.Name, Namespace: manifest.Metadata.Namespace, Uid: "1"},
		Annotations:  manifest.Metadata.Annotations,
		LogDirectory: c.Dir,
		Linux: &cri.LinuxPodSandboxConfig{
			CgroupParent: cgroupParent, SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: podNamespaces()},
		},
	}}
	sandbox, err := p.client.RunPodSandbox(t.Context(), &cri.RunPodSandboxRequest{Config: p.config, RuntimeHandler: class.Handler})
	check(t, err)
	p.sandbox = sandbox.PodSandboxId
	return p
}

// podNamespaces has the machine's network, so that no CNI is needed.
func podNamespaces() *cri.NamespaceOption {
	return &cri.NamespaceOption{Network: cri.NamespaceMode_NODE, Pid: cri.NamespaceMode_CONTAINER}
}

func (p pod) add(name string, annotations map[string]string, command ...string) (container, error) {
	t := p.t
	t.Helper()
	created, err := p.client.CreateContainer(t.Context(), &cri.CreateContainerRequest{
		PodSandboxId: p.sandbox, SandboxConfig: p.config,
		Config: &cri.ContainerConfig{
			Metadata: &cri.ContainerMetadata{Name: name}, Image: &cri.ImageSpec{Image: imageName},
			Command: command, Annotations: annotations, LogPath: name + ".log",
			Linux: &cri.LinuxContainerConfig{SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: podNamespaces()}},
		},
	})
	check(t, err)
	id := created.ContainerId
	_, err = p.client.StartContainer(t.Context(), &cri.StartContainerRequest{ContainerId: id})
	return container{
		output: func() string {
			log, _ := os.ReadFile(p.Dir + "/" + name + ".log")
			return regexp.MustCompile(`(?m)^\S+ \S+ F `).ReplaceAllString(string(log), "")
		},
		exec: func(script string) string {
			result, err := p.client.ExecSync(t.Context(), &cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"/bin/sh", "-c", script}})
			check(t, err)
			return string(result.Stdout) + string(result.Stderr)
		},
		kill: func() {
			_, err := p.client.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: id})
			check(t, err)
		},
	}, err
}

func TestPodGetsItsShareThroughARuntimeHandler(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *containerd) {
		p := c.up().runPod("/" + c.name)
		_, err := p.add("sidecar", nil, "sleep", "3600")
		check(t, err)
		equal(t, "the grants of the pause container and a sidecar", len(c.status().Grants), 0)

		running, err := p.add("cuda", nil, holder...)
		check(t, err)
		grant := c.checkShare(running, true)
		equal(t, "the grant's names", grant.Container.PodNamespace+" "+grant.Container.Pod+" "+grant.Container.Name, "default quarter cuda")
		c.awaitMetric("prorata_grant_memory_used_bytes", `namespace="default",workload="quarter",pod="quarter",container="cuda"}`, 15*GiB+contextBytes)

		// The pod's shim lives on, and must hold nothing for a container that has gone or never came.
		running.kill()
		c.awaitGrants(0)
		contains(t, succeed(t, c.Prorata("explain", grant.Container.ID[:12])), "default/quarter/cuda", "25 share(s)", "its command has exited")
		equal(t, "the bill's row", fmt.Sprint(c.bill("--by", "namespace,job,task").Rows[0].Group), "map[job:quarter namespace:default task:cuda]")
		_, err = p.add("typo", map[string]string{"prorata/containers": "typo"}, "missing")
		contains(t, fmt.Sprint(err), `"missing"`)
		_, err = p.add("greedy", map[string]string{"prorata/containers": "greedy", "prorata/devices": "3"}, "true")
		contains(t, fmt.Sprint(err), "prorata: no room")
		c.awaitGrants(0)
	})
}

// There is no systemd to ask, so a script notes the flag and takes it off.
func TestShimHonoursTheHandlersOptions(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *containerd) {
		script, calls := c.Dir+"/runc", c.Dir+"/calls"
		writeText(t, script, `#!/bin/sh
			echo "$*" >>`+calls+`
			for arg; do shift; [ "$arg" = --systemd-cgroup ] || set -- "$@" "$arg"; done
			exec runc "$@"`)
		options := fmt.Sprintf("BinaryName = %q\n", script)
		if c.version == "2" {
			c.configure(`[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.prorata.options]` + "\n" + options + "SystemdCgroup = true")
		} else {
			writeText(t, c.Dir+"/options.toml", options)
			c.configure(`[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.prorata.options]` + "\nConfigPath = '" + c.Dir + "/options.toml'")
		}
		parent := "/" + c.name
		if c.version != "2" {
			parent += ".slice" // all that 1.6 tells the shim of systemd
		}
		p := c.up().runPod(parent)
		running, err := p.add("cuda", nil, holder...)
		check(t, err)
		c.awaitHolder(running)
		equal(t, "the containers made with systemd's cgroups", strings.Count(readText(t, calls), "--systemd-cgroup create"), 2)
		_, err = p.client.RemovePodSandbox(t.Context(), &cri.RemovePodSandboxRequest{PodSandboxId: p.sandbox})
		check(t, err)
		c.awaitGrants(0)
	})
}
