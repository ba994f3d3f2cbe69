package enginerig

import (
	"crypto/rand"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
)

// ImageName is the name under which an [Image] is imported.
const ImageName = "localhost/probe:1"

// Image is a root file system that is made here, so that no test needs a registry.
type Image struct {
	Machine *Machine
	Dir     string
}

// NewImage returns an image with a static busybox, this host's glibc, cuda-probe and nothing of the driver.
// Under /nodes it has the nodes of two simulated GPUs, which only a device rule can keep closed.
func (m *Machine) NewImage() Image {
	m.T.Helper()
	i := Image{m, filepath.Join(m.Dir, "image-"+rand.Text()[:6])}
	i.Copy(need.Program(m.T, "busybox"), "/bin/busybox")
	for _, name := range strings.Fields("sh cat env id ls sleep true touch rm grep echo") {
		must.NoError(m.T, os.Symlink("busybox", i.Path("/bin/"+name)))
	}
	i.Copy(m.Tree.Probe(), "/bin/cuda-probe")
	for _, library := range regexp.MustCompile(`/\S+\.so\S*`).FindAllString(
		must.Succeed(m.T, exec.Command("ldd", "/bin/true")), -1) {
		i.Copy(library, library)
	}
	for _, dir := range []string{"/etc", "/proc", "/sys", "/dev", "/run", "/tmp", "/nodes", "/usr/bin"} {
		must.NoError(m.T, os.MkdirAll(i.Path(dir), 0o755))
	}
	i.Write("/etc/passwd", "root:x:0:0::/:/bin/sh\n")
	i.Write("/etc/group", "root:x:0:\n")
	for gpu := range 2 {
		var stat unix.Stat_t
		if unix.Stat(fmt.Sprint(m.Simulator(), "/dev/nvidia", gpu), &stat) == nil {
			node := i.Path(fmt.Sprint("/nodes/", gpu))
			must.NoError(m.T, unix.Mknod(node, unix.S_IFCHR, int(stat.Rdev)))
			must.NoError(m.T, os.Chmod(node, 0o666))
		}
	}
	return i
}

// Path returns the host's path of a file in the image.
func (i Image) Path(name string) string { return filepath.Join(i.Dir, name) }

// Write writes a file into the image.
func (i Image) Write(name, text string) {
	i.Machine.T.Helper()
	must.WriteFile(i.Machine.T, i.Path(name), text)
}

// Copy copies a file of the host into the image.
func (i Image) Copy(from, name string) {
	i.Machine.T.Helper()
	i.Write(name, must.ReadFile(i.Machine.T, from))
}

// Compile builds a C file of testdata/containers into the image.
func (i Image) Compile(compiler, source, name string, flags ...string) {
	i.Machine.T.Helper()
	i.Write(name, "")
	args := append([]string{"-Wall", "-Werror", "-o", i.Path(name), "../testdata/containers/" + source}, flags...)
	must.Succeed(i.Machine.T, exec.Command(need.Program(i.Machine.T, compiler), args...))
}

// Archive returns a file that containerd, Docker and podman can all load. Like a CUDA image, it asks
// NVIDIA's runtime for every device.
func (i Image) Archive(env ...string) string {
	t, dir := i.Machine.T, i.Dir+".archive"
	t.Helper()
	must.NoError(t, os.Mkdir(dir, 0o755))
	must.Succeed(t, exec.Command("tar", "-C", i.Dir, "-cf", dir+"/layer.tar", "."))
	type object = map[string]any
	for file, content := range map[string]any{
		"config.json": object{
			"architecture": runtime.GOARCH, "os": "linux",
			"config": object{
				"User": containerUser + ":" + containerUser, "Cmd": []string{"/bin/sleep", "3600"},
				"Env": append([]string{"PATH=/bin:/usr/bin", "NVIDIA_VISIBLE_DEVICES=all"}, env...),
			},
			"rootfs": object{
				"type": "layers",
				"diff_ids": []string{
					fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(must.ReadFile(t, dir+"/layer.tar")))),
				},
			},
		},
		"manifest.json": []object{
			{"Config": "config.json", "RepoTags": []string{ImageName}, "Layers": []string{"layer.tar"}},
		},
	} {
		data, err := json.Marshal(content)
		must.NoError(t, err)
		must.WriteFile(t, filepath.Join(dir, file), string(data))
	}
	must.Succeed(t, exec.Command("tar", "-C", dir, "-cf", dir+".tar", "layer.tar", "config.json", "manifest.json"))
	return dir + ".tar"
}
