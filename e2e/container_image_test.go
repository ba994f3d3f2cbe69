package e2e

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
)

const imageName = "localhost/probe:1"

// image is a root file system that is made here, so that no test needs a registry.
type image struct {
	m   *machine
	dir string
}

// newImage returns an image with a static busybox, this host's glibc, cuda-probe and nothing of the driver.
// Under /nodes it has the nodes of two simulated cards, which only a device rule can keep closed.
func (m *machine) newImage() image {
	m.t.Helper()
	i := image{m, filepath.Join(m.Dir, "image-"+rand.Text()[:6])}
	i.copy(needProgram(m.t, "busybox"), "/bin/busybox")
	for _, name := range strings.Fields("sh cat env id ls sleep true touch rm grep echo") {
		check(m.t, os.Symlink("busybox", i.path("/bin/"+name)))
	}
	i.copy(m.Tree.Probe(), "/bin/cuda-probe")
	for _, library := range regexp.MustCompile(`/\S+\.so\S*`).FindAllString(succeed(m.t, exec.Command("ldd", "/bin/true")), -1) {
		i.copy(library, library)
	}
	for _, dir := range []string{"/etc", "/proc", "/sys", "/dev", "/run", "/tmp", "/nodes", "/usr/bin"} {
		check(m.t, os.MkdirAll(i.path(dir), 0o755))
	}
	i.write("/etc/passwd", "root:x:0:0::/:/bin/sh\n")
	i.write("/etc/group", "root:x:0:\n")
	for card := range 2 {
		var stat unix.Stat_t
		if unix.Stat(fmt.Sprint(m.simulator(), "/dev/nvidia", card), &stat) == nil {
			node := i.path(fmt.Sprint("/nodes/", card))
			check(m.t, unix.Mknod(node, unix.S_IFCHR, int(stat.Rdev)))
			check(m.t, os.Chmod(node, 0o666))
		}
	}
	return i
}

func (i image) path(name string) string { return filepath.Join(i.dir, name) }

func (i image) write(name, text string) {
	i.m.t.Helper()
	writeText(i.m.t, i.path(name), text)
}

func (i image) copy(from, name string) {
	i.m.t.Helper()
	i.write(name, readText(i.m.t, from))
}

// compile builds a C file of testdata/containers into the image.
func (i image) compile(compiler, source, name string, flags ...string) {
	i.m.t.Helper()
	i.write(name, "")
	args := append([]string{"-Wall", "-Werror", "-o", i.path(name), "testdata/containers/" + source}, flags...)
	succeed(i.m.t, exec.Command(needProgram(i.m.t, compiler), args...))
}

// archive returns a file that containerd, Docker and podman can all load. Like a CUDA image, it asks
// NVIDIA's runtime for every device.
func (i image) archive(env ...string) string {
	t, dir := i.m.t, i.dir+".archive"
	t.Helper()
	check(t, os.Mkdir(dir, 0o755))
	succeed(t, exec.Command("tar", "-C", i.dir, "-cf", dir+"/layer.tar", "."))
	type object = map[string]any
	for file, content := range map[string]any{
		"config.json": object{
			"architecture": runtime.GOARCH, "os": "linux",
			"config": object{
				"User": containerUser + ":" + containerUser, "Cmd": []string{"/bin/sleep", "3600"},
				"Env": append([]string{"PATH=/bin:/usr/bin", "NVIDIA_VISIBLE_DEVICES=all"}, env...),
			},
			"rootfs": object{"type": "layers", "diff_ids": []string{fmt.Sprintf("sha256:%x", sha256.Sum256([]byte(readText(t, dir+"/layer.tar"))))}},
		},
		"manifest.json": []object{{"Config": "config.json", "RepoTags": []string{imageName}, "Layers": []string{"layer.tar"}}},
	} {
		data, err := json.Marshal(content)
		check(t, err)
		writeText(t, filepath.Join(dir, file), string(data))
	}
	succeed(t, exec.Command("tar", "-C", dir, "-cf", dir+".tar", "layer.tar", "config.json", "manifest.json"))
	return dir + ".tar"
}
