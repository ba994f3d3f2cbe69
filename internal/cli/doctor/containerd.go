package doctor

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path"
	"path/filepath"
	"slices"
	"strings"
)

const (
	runtimeType       = "io.containerd.prorata.v1"
	restartContainerd = "restart containerd (containers keep running)"
)

// checkContainerd checks the running daemon's CRI plugin, or its config files if it is not running. It also returns the
// configuration that the CRI plugin has loaded, if it runs.
func (h Host) checkContainerd(ctx context.Context) (*criSettings, []Finding) {
	file := filepath.Clean(h.Engines.ContainerdConfig)
	onDisk, readFindings := readContainerd(file)
	if len(readFindings) > 0 && readFindings[0].Result != Skipped {
		return nil, readFindings
	}
	address := cmp.Or(h.Engines.ContainerdAddress, onDisk.address, "/run/containerd/containerd.sock")
	loaded, err := queryCRI(ctx, strings.TrimPrefix(address, "unix://"))

	var findings []Finding
	switch {
	case err != nil && len(onDisk.handlers) == 0: // as under Docker, which needs no CRI
	case onDisk.disablesCRI != "" && len(onDisk.handlers) > 0:
		findings = single(failure("%s disables the CRI plugin, so containerd has no runtime handlers",
			onDisk.disablesCRI).
			fix("remove it from disabled_plugins, and %s", restartContainerd))
	case errors.Is(err, errNoCRI):
		findings = single(failure("the running containerd has no runtime handlers: %v", err).
			fix("%s. If that does not help, see containerd's log", restartContainerd))
	case err != nil:
		findings = firstNonEmpty(checkDroppedHandlers(ctx, 0, file, onDisk),
			markFileOnly("containerd", h.checkHandlers(onDisk.handlers, 0)))
		findings = append(findings, engineUnreachable("containerd", address, err)...)
	default:
		handlers := prorataHandlers(loaded.Containerd.Runtimes)
		findings = firstNonEmpty(checkDroppedHandlers(ctx, loaded.pid, file, onDisk),
			checkUnloadedHandlers(onDisk, handlers))
		findings = append(findings, h.checkHandlers(handlers, loaded.pid)...)
	}
	if onDisk.relativeGlob != "" && onDisk.version < 3 && len(onDisk.handlers) > 0 {
		findings = append(findings,
			warning("containerd 1.6 looks for the import %q in its working directory, not next to %s",
				onDisk.relativeGlob, file).fix("give the import an absolute path"))
	}
	if err != nil {
		loaded = nil
	}
	return loaded, firstNonEmpty(findings, readFindings,
		single(skip("%s has no prorata runtime handler, which only CRI clients such as the kubelet need", file)))
}

// checkDroppedHandlers finds a handler that is in the config files, and that containerd drops when it merges them.
// Version 3 of the file is for containerd 2, which drops none.
func checkDroppedHandlers(ctx context.Context, pid int, file string, onDisk containerdConfig) []Finding {
	if len(onDisk.handlers) == 0 || onDisk.version >= 3 {
		return nil
	}
	merged, known := dumpHandlers(ctx, cmp.Or(binaryOf(pid), "containerd"), file)
	for _, name := range slices.Sorted(maps.Keys(onDisk.handlers)) {
		if _, kept := merged[name]; known && !kept {
			return single(failure(`the handler %s from %s is not in "containerd config dump": in containerd 1.x, `+
				"an imported file that has CRI settings replaces all earlier ones", name, onDisk.handlers[name].file).
				fix("move the handler to the last imported file that has CRI settings, and %s", restartContainerd))
		}
	}
	return nil
}

func checkUnloadedHandlers(onDisk containerdConfig, loaded map[string]handler) []Finding {
	for _, name := range slices.Sorted(maps.Keys(onDisk.handlers)) {
		if _, ok := loaded[name]; !ok {
			return single(failure("the running containerd has not loaded the handler %s from %s",
				name, onDisk.handlers[name].file).
				fix("%s. If that does not help, the TOML table's name is for another version of containerd: %s",
					restartContainerd, seeContainers))
		}
	}
	return nil
}

// checkHandlers takes containerd's pid, or zero if that is not known.
func (h Host) checkHandlers(handlers map[string]handler, pid int) (findings []Finding) {
	for _, name := range slices.Sorted(maps.Keys(handlers)) {
		findings = append(findings, h.checkHandler(name, handlers[name], pid)...)
	}
	return findings
}

func (h Host) checkHandler(name string, settings handler, pid int) []Finding {
	file := cmp.Or(settings.file, h.Engines.ContainerdConfig)
	if settings.Type != runtimeType {
		return single(failure("the handler %s has the wrong runtime_type, %q", name, settings.Type).
			fix("%s, and %s", fixSetting(file, "runtime_type", runtimeType), restartContainerd))
	}
	findings := checkKernel()
	own := h.Tree.Program(shimName)
	if shim := cmp.Or(settings.Path, findShim(pid)); shim == "" {
		findings = append(findings, failure("%s is not on containerd's PATH", shimName).
			fix("ln -s %s /usr/local/bin/", own))
	} else {
		findings = append(findings, h.checkCopy(shim, shimName, "ln -sf "+own+" "+shim)...)
	}
	if !slices.ContainsFunc(settings.PodAnnotations, func(pattern string) bool {
		shares, _ := path.Match(pattern, "prorata/shares")
		memory, _ := path.Match(pattern, "prorata/memory")
		return shares || memory
	}) {
		findings = append(findings,
			failure("the handler %s does not receive pod annotations, so pods start with no GPU", name).
				fix("%s, and %s", fixSetting(file, "its pod_annotations", `["prorata/*"]`), restartContainerd))
	}
	return orDefault(findings,
		pass("%s is a runtime handler in %s", name, cmp.Or(settings.file, "the running containerd")))
}

// findShim searches where containerd does: on its PATH, and beside its own binary. It uses this process's PATH if
// containerd's cannot be read, and returns "" if there is no shim.
func findShim(pid int) string {
	dirs := filepath.SplitList(os.Getenv("PATH"))
	environ, _ := os.ReadFile(fmt.Sprintf("/proc/%d/environ", pid))
	for entry := range strings.SplitSeq(string(environ), "\x00") {
		if list, ok := strings.CutPrefix(entry, "PATH="); ok {
			dirs = filepath.SplitList(list)
		}
	}
	if binary := binaryOf(pid); binary != "" {
		dirs = append(dirs, filepath.Dir(binary))
	}
	for _, dir := range dirs {
		if shim, err := exec.LookPath(filepath.Join(dir, shimName)); err == nil {
			return shim
		}
	}
	return ""
}

// binaryOf returns the path of a running containerd, or "".
func binaryOf(pid int) string {
	binary, _ := os.Readlink(fmt.Sprintf("/proc/%d/exe", pid)) // there is no process 0
	binary = strings.TrimSuffix(binary, " (deleted)")
	if filepath.Base(binary) != "containerd" {
		return ""
	}
	return binary
}
