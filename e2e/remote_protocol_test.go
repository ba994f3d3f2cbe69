package e2e

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"debug/dwarf"
	"debug/elf"
	"encoding/binary"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prorata-gpu/prorata/worker"
)

// PRORATA_FUZZ may give another first seed and number of rounds, as in "1000 5000".
func TestRemoteDecoderIsFuzzed(t *testing.T) {
	t.Parallel()
	h := newHost(t, "")
	program := filepath.Join(h.Dir, "fuzz")
	sources := slices.DeleteFunc(filesMatching(t, "../remote/session/*.c"), func(path string) bool { return filepath.Base(path) == "main.c" })
	succeed(t, exec.Command(needProgram(t, "cc"), slices.Concat(sources, filesMatching(t, "../remote/*.c"), []string{
		"-I../include", "testdata/remote/fuzz.c", "-D_GNU_SOURCE", "-g", "-fsanitize=address,undefined", "-fno-sanitize-recover=all",
		"-o", program, "-pthread", "-ldl",
	})...))
	summary := succeed(t, h.Prorata(append([]string{"sim", "run", "t4:1", "--", program}, strings.Fields(cmp.Or(os.Getenv("PRORATA_FUZZ"), "1 100"))...)...))
	t.Log(summary)
	// A fuzzer whose requests all fail early would find nothing.
	contains(t, summary, " launch ", " upload ", " download ", " copy ", " fill ", " stage ", " link_complete ",
		" cuStreamEndCapture ", " cuGraphLaunch ", " nvmlDeviceGetComputeRunningProcesses_v3 ")
}

// A relay damages what a real worker sends, at another place in each run. The client may get wrong
// answers, but must not crash or hang.
func TestStubRemoteSurvivesDamagedReplies(t *testing.T) {
	t.Parallel()
	h := startHost(t, "h100:1")
	w := h.startWorker()
	var seed, noticed atomic.Uint64
	relay := impostor(t, func(client net.Conn) {
		server, err := net.Dial("tcp", w.Address)
		if err != nil {
			return
		}
		var hello bytes.Buffer
		_, _ = io.CopyN(io.MultiWriter(server, &hello), client, helloBytes)
		isLane := bytes.HasPrefix(hello.Bytes(), append(greeting(worker.ProtocolVersion, 10), 3))
		var upstream sync.WaitGroup
		defer upstream.Wait()
		upstream.Go(func() {
			_, _ = io.Copy(server, client)
			_ = server.Close()
		})
		if _, _ = io.CopyN(client, server, welcomeBytes); isLane {
			damageOneReply(client, server, rand.New(rand.NewPCG(seed.Load(), 0)))
		} else {
			_, _ = io.Copy(client, server)
		}
		_ = server.Close()
		_ = client.(*net.TCPConn).CloseWrite()
	})
	for ; seed.Load() < 40; seed.Add(1) {
		w.awaitClients(0)
		result := run(t, w.at(relay, workerToken).client(h.Tree.Probe(), "work", "nvml=0"))
		if result.code != 0 {
			t.Fatalf("with seed %d the client exited with %d:\n%s", seed.Load(), result.code, result.stderr)
		}
		if strings.Contains(result.stderr, "does not understand") {
			noticed.Add(1)
		}
	}
	if noticed.Load() == 0 {
		t.Error("no damage was ever noticed")
	}
}

// damageOneReply passes a few frames on, and then a damaged one, and ends.
func damageOneReply(to io.Writer, from io.Reader, random *rand.Rand) {
	const headerBytes = 32
	for intact := random.IntN(12); intact >= 0; intact-- {
		frame := make([]byte, headerBytes)
		if _, err := io.ReadFull(from, frame); err != nil {
			return
		}
		frame = append(frame, make([]byte, binary.LittleEndian.Uint32(frame))...)
		if _, err := io.ReadFull(from, frame[headerBytes:]); err != nil {
			return
		}
		if intact == 0 {
			// Past its counts a reply may hold the sizes of parameters, which a client can only believe.
			frame[random.IntN(min(len(frame), headerBytes+12))] ^= 1 << random.IntN(8)
			frame = append(frame, bytes.Repeat([]byte{0x55}, 1<<17)...)
		}
		if _, err := to.Write(frame); err != nil {
			return
		}
	}
}

// hasPointer reports whether a value of the type holds an address.
func hasPointer(t dwarf.Type) bool {
	switch t := underlying(t).(type) {
	case *dwarf.PtrType:
		return true
	case *dwarf.ArrayType:
		return hasPointer(t.Type)
	case *dwarf.StructType:
		return slices.ContainsFunc(t.Field, func(field *dwarf.StructField) bool { return hasPointer(field.Type) })
	}
	return false
}

// The worker hands the driver whatever a row describes. So each argument must have the size that
// NVIDIA gives it, and no address may hide where the row sees plain data.
func TestRemoteTableMatchesNVIDIAsHeaders(t *testing.T) {
	t.Parallel()
	folder, err := filepath.Abs("../remote")
	check(t, err)
	header := filepath.Join(t.TempDir(), "rows.h")
	check(t, os.WriteFile(header, fmt.Appendf(nil, `
		#include "%[1]s/table.h"
		#define CALL(name, client, worker, how, ...) typedef int cuRow_##worker##_##name(PARAMETERS(__VA_ARGS__));
		#include "%[1]s/cuda_calls.h"
		#include "%[1]s/nvml_calls.h"`, folder), 0o644))
	rows, compared := declaredBy(t, []string{header}, nil, "-D_GNU_SOURCE", "-I../include").types, map[string]bool{}
	for _, release := range cudaReleases {
		theirs := declaredBy(t, []string{"cuda.h", "nvml.h"}, nil, "-I", filepath.Join(needCUDA(t, release), "include"),
			"-D__CUDA_API_VERSION_INTERNAL", "-DNVML_NO_UNVERSIONED_FUNC_DEFS")
		for name, function := range theirs.types {
			row := cmp.Or(rows["cuRow_DRIVER_"+name], rows["cuRow_OWN_"+name])
			if row == nil {
				continue
			}
			compared[name] = true
			if why := mismatch(row, function); why != "" {
				t.Errorf("the row of %s differs from CUDA %s: %s", name, release, why)
			} else if rows["cuRow_DRIVER_"+name] != nil {
				for i, parameter := range underlying(row).(*dwarf.FuncType).ParamType {
					if hidesPointer(parameter, underlying(function).(*dwarf.FuncType).ParamType[i]) {
						t.Errorf("parameter %d of %s holds an address, and its row takes it for plain data", i+1, name)
					}
				}
			}
		}
	}
	for _, match := range matchesIn(t, `(?m)^CALL\(((?:cu|nvml)[A-Z]\w+)`, filesMatching(t, folder, "*_calls.h")...) {
		if !compared[match[1]] {
			t.Errorf("NVIDIA declares no %s", match[1])
		}
	}
}

func hidesPointer(ours, theirs dwarf.Type) bool {
	ourPointer, ok := underlying(ours).(*dwarf.PtrType)
	if !ok {
		return hasPointer(theirs)
	}
	theirPointer, ok := underlying(theirs).(*dwarf.PtrType)
	if _, isHandle := underlying(ourPointer.Type).(*dwarf.VoidType); !ok || isHandle {
		return !ok || underlying(theirPointer.Type).Size() > 0 // a handle points to nothing that is declared
	}
	return hidesPointer(ourPointer.Type, theirPointer.Type)
}

// A call's number is its place in the table, so two builds with different tables must not meet.
func TestRemoteTableIsThatOfItsVersion(t *testing.T) {
	t.Parallel()
	digest := sha256.New()
	for _, match := range matchesIn(t, `(?ms)^CALL\(.*?\)$`, "../remote/cuda_calls.h", "../remote/nvml_calls.h") {
		digest.Write([]byte(strings.Join(strings.Fields(match[0]), "")))
	}
	equal(t, "the table's digest (if it has changed, so must the version)", fmt.Sprintf("%d %.8x", worker.ProtocolVersion, digest.Sum(nil)), "1 3dfb99aa629a31c6")
}

func TestRemoteLibrariesExportEverythingAndNeedLittle(t *testing.T) {
	t.Parallel()
	tree := builtTree(t)
	for _, name := range []string{"libcuda.so", "libnvidia-ml.so"} {
		want := map[string]uint64{}
		for _, release := range cudaReleases {
			maps.Copy(want, driverExports(t, filepath.Join(needCUDA(t, release), "lib/stubs", name)))
		}
		file, err := elf.Open(filepath.Join(tree.Remote(), name))
		check(t, err)
		symbols, err := file.DynamicSymbols()
		check(t, err)
		check(t, file.Close())
		var exported []string
		for _, symbol := range symbols {
			var minor int
			if symbol.Section != elf.SHN_UNDEF && elf.ST_BIND(symbol.Info) != elf.STB_LOCAL {
				exported = append(exported, symbol.Name)
			} else if _, err := fmt.Sscanf(symbol.Version, "GLIBC_2.%d", &minor); symbol.Version != "" && (err != nil || minor > 17) {
				t.Errorf("%s needs %s of %s; see remote/client/libc.h", name, symbol.Name, symbol.Version)
			}
		}
		slices.Sort(exported)
		equal(t, "what "+name+" exports", fmt.Sprint(exported), fmt.Sprint(slices.Sorted(maps.Keys(want))))
	}
}

func TestRemoteRunsOnTheOldestGlibc(t *testing.T) {
	t.Parallel()
	if runtime.GOARCH != "amd64" {
		t.Skip("the old glibc is for x86-64")
	}
	root := needTool(t, "glibc-2.17", "sysroot_linux-64=2.17") + "/x86_64-conda-linux-gnu/sysroot"
	h := startHost(t, "h100:1")
	program := filepath.Join(h.Dir, "exercise")
	succeed(t, exec.Command("cc", append(filesMatching(t, "../tools/cuda-exercise/*.c"), "-D_GNU_SOURCE", "-I../include", "-pthread", "-o", program,
		"--sysroot="+root, "-B"+root+"/usr/lib64", "-L"+root+"/usr/lib64", "-L"+root+"/lib64", filepath.Join(h.Tree.Remote(), "libcuda.so.1"),
		"-Wl,--allow-shlib-undefined")...))
	equal(t, "what passed", succeed(t, h.startWorker().client(root+"/lib64/ld-linux-x86-64.so.2",
		"--library-path", root+"/lib64:"+h.Tree.Remote(), program, "graphs", "threads")), "graphs\nthreads\n")
}
