package doctor

import (
	"os"
	"os/exec"
	"slices"
	"strings"
)

// checkSELinux reports nothing unless SELinux is enforcing. Either argument may be nil.
func checkSELinux(docker *dockerSettings, cri *criSettings) []Finding {
	mode, _ := os.ReadFile("/sys/fs/selinux/enforce") // most hosts have none
	if strings.TrimSpace(string(mode)) != "1" {
		return nil
	}
	var labelling []string
	if docker != nil && slices.Contains(docker.SecurityOptions, "name=selinux") {
		labelling = append(labelling, "Docker")
	}
	if cri != nil && cri.SELinux {
		labelling = append(labelling, "containerd")
	}
	for _, engine := range []string{"podman", "crio"} { // they label containers by default
		if _, err := exec.LookPath(engine); err == nil {
			labelling = append(labelling, engine)
		}
	}
	if len(labelling) == 0 {
		return single(pass("SELinux is enforcing, and no engine labels its containers"))
	}
	return single(warning("SELinux is enforcing, so a confined container of %s may not open its GPU or write its "+
		"grant's usage file",
		strings.Join(labelling, " or ")).
		fix("run GPU containers with label=disable, and pods with the type spc_t; see docs/reference/support.md"))
}
