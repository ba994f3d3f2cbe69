package containers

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

	"github.com/prorata-gpu/prorata/e2e/internal/enginerig"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
)

// pod is what a kubelet would make of the example.
type pod struct {
	*enginerig.Containerd
	client  cri.RuntimeServiceClient
	config  *cri.PodSandboxConfig
	sandbox string
}

func runPod(c *enginerig.Containerd, cgroupParent string) pod {
	t := c.T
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
	documents := yaml.NewDecoder(strings.NewReader(must.ReadFile(t, enginerig.Examples+"pod.yaml")))
	must.NoError(t, documents.Decode(&class))
	must.NoError(t, documents.Decode(&manifest))
	must.Equal(t, "the pod's class", manifest.Spec.Class, class.Metadata.Name)

	conn, err := grpc.NewClient("unix://"+c.Path(enginerig.ContainerdSocket),
		grpc.WithTransportCredentials(insecure.NewCredentials()))
	must.NoError(t, err)
	t.Cleanup(func() { must.NoError(t, conn.Close()) })
	must.Eventually(t, func() error {
		image, err := cri.NewImageServiceClient(conn).ImageStatus(t.Context(),
			&cri.ImageStatusRequest{Image: &cri.ImageSpec{Image: enginerig.ImageName}})
		if image.GetImage() == nil {
			return fmt.Errorf("CRI lacks the image: %w", err)
		}
		return nil
	})
	p := pod{Containerd: c, client: cri.NewRuntimeServiceClient(conn), config: &cri.PodSandboxConfig{
		Metadata: &cri.PodSandboxMetadata{
			Name: manifest.Metadata.Name, Namespace: manifest.Metadata.Namespace, Uid: "1",
		},
		Annotations:  manifest.Metadata.Annotations,
		LogDirectory: c.Dir,
		Linux: &cri.LinuxPodSandboxConfig{
			CgroupParent:    cgroupParent,
			SecurityContext: &cri.LinuxSandboxSecurityContext{NamespaceOptions: podNamespaces()},
		},
	}}
	sandbox, err := p.client.RunPodSandbox(t.Context(),
		&cri.RunPodSandboxRequest{Config: p.config, RuntimeHandler: class.Handler})
	must.NoError(t, err)
	p.sandbox = sandbox.PodSandboxId
	return p
}

// podNamespaces has the machine's network, so that no CNI is needed.
func podNamespaces() *cri.NamespaceOption {
	return &cri.NamespaceOption{Network: cri.NamespaceMode_NODE, Pid: cri.NamespaceMode_CONTAINER}
}

func (p pod) add(name string, annotations map[string]string, command ...string) (enginerig.Container, error) {
	t := p.T
	t.Helper()
	created, err := p.client.CreateContainer(t.Context(), &cri.CreateContainerRequest{
		PodSandboxId: p.sandbox, SandboxConfig: p.config,
		Config: &cri.ContainerConfig{
			Metadata: &cri.ContainerMetadata{Name: name}, Image: &cri.ImageSpec{Image: enginerig.ImageName},
			Command: command, Annotations: annotations, LogPath: name + ".log",
			Linux: &cri.LinuxContainerConfig{
				SecurityContext: &cri.LinuxContainerSecurityContext{NamespaceOptions: podNamespaces()},
			},
		},
	})
	must.NoError(t, err)
	id := created.ContainerId
	_, err = p.client.StartContainer(t.Context(), &cri.StartContainerRequest{ContainerId: id})
	return enginerig.Container{
		Output: func() string {
			log, _ := os.ReadFile(p.Dir + "/" + name + ".log")
			return regexp.MustCompile(`(?m)^\S+ \S+ F `).ReplaceAllString(string(log), "")
		},
		Exec: func(script string) string {
			result, err := p.client.ExecSync(t.Context(),
				&cri.ExecSyncRequest{ContainerId: id, Cmd: []string{"/bin/sh", "-c", script}})
			must.NoError(t, err)
			return string(result.Stdout) + string(result.Stderr)
		},
		Kill: func() {
			_, err := p.client.StopContainer(t.Context(), &cri.StopContainerRequest{ContainerId: id})
			must.NoError(t, err)
		},
	}, err
}

func TestPodGetsItsShareThroughARuntimeHandler(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *enginerig.Containerd) {
		p := runPod(c.Up(), "/"+c.Name)
		_, err := p.add("sidecar", nil, "sleep", "3600")
		must.NoError(t, err)
		must.Equal(t, "the grants of the pause container and a sidecar", len(c.Status().Grants), 0)

		running, err := p.add("cuda", nil, enginerig.Holder...)
		must.NoError(t, err)
		grant := c.CheckShare(running, true)
		must.Equal(t, "the grant's names",
			grant.Container.PodNamespace+" "+grant.Container.Pod+" "+grant.Container.Name, "default quarter cuda")
		c.AwaitMetric("prorata_grant_memory_used_bytes",
			`namespace="default",workload="quarter",pod="quarter",container="cuda"}`, 15*rig.GiB+rig.ContextBytes)

		// The pod's shim lives on, and must hold nothing for a container that has gone or never came.
		running.Kill()
		c.AwaitGrants(0)
		must.Contain(t, must.Succeed(t, c.Prorata("explain", grant.Container.ID[:12])), "default/quarter/cuda",
			"25 share(s)", "its command has exited")
		must.Equal(t, "the chargeback row", fmt.Sprint(c.Chargeback("--by", "namespace,job,task").Rows[0].Group),
			"map[job:quarter namespace:default task:cuda]")
		_, err = p.add("typo", map[string]string{"prorata/containers": "typo"}, "missing")
		must.Contain(t, fmt.Sprint(err), `"missing"`)
		_, err = p.add("greedy", map[string]string{"prorata/containers": "greedy", "prorata/devices": "3"}, "true")
		must.Contain(t, fmt.Sprint(err), "prorata: insufficient capacity")
		c.AwaitGrants(0)
	})
}

// There is no systemd to ask, so a script notes the flag and takes it off.
func TestShimHonoursTheHandlersOptions(t *testing.T) {
	eachContainerd(t, func(t *testing.T, c *enginerig.Containerd) {
		script, calls := c.Dir+"/runc", c.Dir+"/calls"
		must.WriteFile(t, script, `#!/bin/sh
			echo "$*" >>`+calls+`
			for arg; do shift; [ "$arg" = --systemd-cgroup ] || set -- "$@" "$arg"; done
			exec runc "$@"`)
		options := fmt.Sprintf("BinaryName = %q\n", script)
		if c.Version == "2" {
			c.Configure(`[plugins."io.containerd.cri.v1.runtime".containerd.runtimes.prorata.options]` + "\n" +
				options + "SystemdCgroup = true")
		} else {
			must.WriteFile(t, c.Dir+"/options.toml", options)
			c.Configure(`[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.prorata.options]` +
				"\nConfigPath = '" + c.Dir + "/options.toml'")
		}
		parent := "/" + c.Name
		if c.Version != "2" {
			parent += ".slice" // all that 1.6 tells the shim of systemd
		}
		p := runPod(c.Up(), parent)
		running, err := p.add("cuda", nil, enginerig.Holder...)
		must.NoError(t, err)
		c.AwaitHolder(running)
		must.Equal(t, "the containers made with systemd's cgroups",
			strings.Count(must.ReadFile(t, calls), "--systemd-cgroup create"), 2)
		_, err = p.client.RemovePodSandbox(t.Context(), &cri.RemovePodSandboxRequest{PodSandboxId: p.sandbox})
		must.NoError(t, err)
		c.AwaitGrants(0)
	})
}
