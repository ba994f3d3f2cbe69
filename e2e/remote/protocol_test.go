package remote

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
	"regexp"
	"runtime"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/prorata-gpu/prorata/e2e/internal/cabi"
	"github.com/prorata-gpu/prorata/e2e/internal/must"
	"github.com/prorata-gpu/prorata/e2e/internal/need"
	"github.com/prorata-gpu/prorata/e2e/internal/remoterig"
	"github.com/prorata-gpu/prorata/e2e/internal/rig"
	"github.com/prorata-gpu/prorata/worker"
)

// PRORATA_FUZZ may give another first seed and number of rounds, as in "1000 5000".
func TestRemoteDecoderIsFuzzed(t *testing.T) {
	t.Parallel()
	h := rig.NewHost(t, "")
	program := filepath.Join(h.Dir, "fuzz")
	sources := slices.DeleteFunc(must.Glob(t, "../../remote/session/*.c"), func(path string) bool {
		return filepath.Base(path) == "main.c"
	})
	must.Succeed(t, exec.Command(need.Program(t, "cc"),
		slices.Concat(sources, must.Glob(t, "../../remote/*.c"), must.Glob(t, "../testdata/remote/fuzz*.c"), []string{
			"-I../../include", "-D_GNU_SOURCE", "-g", "-fsanitize=address,undefined",
			"-fno-sanitize-recover=all",
			"-o", program, "-pthread", "-ldl",
		})...))
	fuzzer := h.Prorata(append([]string{"sim", "run", "t4:1", "--", program},
		strings.Fields(cmp.Or(os.Getenv("PRORATA_FUZZ"), "1 100"))...)...)
	fuzzer.Env = append(fuzzer.Env, "LD_LIBRARY_PATH="+h.Tree.SimulatedToolkit())
	summary := must.Succeed(t, fuzzer)
	t.Log(summary)
	// A fuzzer whose requests all fail early would find nothing.
	must.Contain(t, summary, " launch ", " upload ", " download ", " copy ", " fill ", " stage ", " link_complete ",
		" cuStreamEndCapture ", " cuGraphLaunch ", " nvmlDeviceGetComputeRunningProcesses_v3 ", " load_cached_library ",
		" physical_map ", " set_access ", " hold_stream ", " update_graph ",
		" cublasSgemm_v2 ", " cublasGemmBatchedEx ", " cublasSdot_v2 ", " lt_heuristic ", " lt_matmul ",
		" dnn_get_descriptors ", " dnn_execute ",
		" cudnnBatchNormalizationForwardInference ")
}

// A relay damages what a real worker sends, at another place in each run. The client may get wrong
// answers, but must not crash or hang.
func TestStubRemoteSurvivesDamagedReplies(t *testing.T) {
	t.Parallel()
	h := rig.StartHost(t, "h100:1")
	w := remoterig.StartWorker(h)
	var seed, noticed atomic.Uint64
	relay := remoterig.Impostor(t, func(client net.Conn) {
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
		_, _ = io.CopyN(client, server, welcomeBytes)
		if isLane {
			damageOneReply(client, server, rand.New(rand.NewPCG(seed.Load(), 0)))
		} else {
			_, _ = io.Copy(client, server)
		}
		_ = server.Close()
		_ = client.(*net.TCPConn).CloseWrite()
	})
	for ; seed.Load() < 40; seed.Add(1) {
		w.AwaitClients(0)
		result := must.Run(t, w.At(relay, remoterig.WorkerToken).Command(h.Tree.Probe(), "work", "nvml=0"))
		if result.Code != 0 {
			t.Fatalf("with seed %d the client exited with %d:\n%s", seed.Load(), result.Code, result.Stderr)
		}
		if strings.Contains(result.Stderr, "malformed message") {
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
	switch t := cabi.Underlying(t).(type) {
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
	dir, err := filepath.Abs("../../remote")
	must.NoError(t, err)
	header := filepath.Join(t.TempDir(), "rows.h")
	must.NoError(t, os.WriteFile(header, fmt.Appendf(nil, `
		#include "%[1]s/table.h"
		#define CALL(name, client, worker, how, ...) typedef int cuRow_##worker##_##name(PARAMETERS(__VA_ARGS__));
		#include "%[1]s/calls.h"`, dir), 0o644))
	rows := cabi.DeclaredBy(t, []string{header}, nil, "-D_GNU_SOURCE", "-I../../include").Types
	compared := map[string]bool{}
	for _, release := range need.CUDAReleases {
		theirs := cabi.DeclaredBy(t, []string{"cuda.h", "nvml.h"}, nil,
			"-I", filepath.Join(need.CUDAHeaders(t, release), "include"),
			"-D__CUDA_API_VERSION_INTERNAL", "-DNVML_NO_UNVERSIONED_FUNC_DEFS").Types
		maps.Copy(theirs, cabi.DeclaredBy(t, mathHeaders, nil, need.CUDAToolkit(t, release).IncludeFlags...).Types)
		for name, function := range theirs {
			direct := cmp.Or(rows["cuRow_DRIVER_"+name], rows["cuRow_LIBRARY_"+name])
			row := cmp.Or(direct, rows["cuRow_OWN_"+name])
			if row == nil {
				continue
			}
			compared[name] = true
			if why := cabi.Mismatch(row, function); why != "" {
				t.Errorf("the row of %s differs from CUDA %s: %s", name, release, why)
			} else if direct != nil {
				for i, parameter := range cabi.Underlying(row).(*dwarf.FuncType).ParamType {
					if hidesPointer(parameter, cabi.Underlying(function).(*dwarf.FuncType).ParamType[i]) {
						t.Errorf("parameter %d of %s holds an address, and its row takes it for plain data", i+1, name)
					}
				}
			}
		}
	}
	for row := range rows {
		match := regexp.MustCompile(`^cuRow_[A-Z]+_((?:cu|nvml)\w+)`).FindStringSubmatch(row)
		if match != nil && !compared[match[1]] {
			t.Errorf("NVIDIA declares no %s", match[1])
		}
	}
	must.Equal(t, "whether each table was compared", compared["cuInit"] && compared["nvmlShutdown"] &&
		compared["cuMemUnmap"] && compared["cublasGemmEx"] && compared["cudnnBatchNormalizationBackwardEx"], true)
}

func hidesPointer(ours, theirs dwarf.Type) bool {
	ourPointer, ok := cabi.Underlying(ours).(*dwarf.PtrType)
	if !ok {
		return hasPointer(theirs)
	}
	// Only the table's converted arguments are const, and the worker verifies or replaces those.
	if _, isConverted := ourPointer.Type.(*dwarf.QualType); isConverted && ourPointer.Type.Size() <= 0 {
		return !hasPointer(theirs)
	}
	theirPointer, ok := cabi.Underlying(theirs).(*dwarf.PtrType)
	if _, isHandle := cabi.Underlying(ourPointer.Type).(*dwarf.VoidType); !ok || isHandle {
		return !ok || cabi.Underlying(theirPointer.Type).Size() > 0 // a handle points to nothing that is declared
	}
	return hidesPointer(ourPointer.Type, theirPointer.Type)
}

// A call's number is its place in the table, so a row that has been released must never change or move.
func TestRemoteTableOnlyGrows(t *testing.T) {
	t.Parallel()
	source := filepath.Join(t.TempDir(), "rows.c")
	must.WriteFile(t, source, `
		#define CALL(name, client, worker, flags, ...) @name flags __VA_ARGS__
		#include "calls.h"`)
	expanded := must.Succeed(t, exec.Command(need.Program(t, "cc"), "-E", "-P", "-I../../remote", source))
	rows := strings.Split(strings.Join(strings.Fields(expanded), ""), "@")[1:]
	revisions := []string{"245 adc7df1e726912c6", "317 b225ac635b0727ed"}
	for revision, want := range revisions {
		var count int
		_, err := fmt.Sscan(want, &count)
		must.NoError(t, err)
		digest := sha256.Sum256([]byte(strings.Join(rows[:min(count, len(rows))], "\n")))
		must.Equal(t, fmt.Sprint("the rows of revision ", revision), fmt.Sprintf("%d %.8x", count, digest), want)
		if revision == len(revisions)-1 {
			must.Equal(t, "the number of rows (more need a new revision)", len(rows), count)
		}
	}
}

func TestRemoteLibrariesExportEverythingAndNeedLittle(t *testing.T) {
	t.Parallel()
	tree := rig.BuiltTree(t)
	for _, name := range []string{"libcuda.so", "libnvidia-ml.so"} {
		want := map[string]uint64{}
		for _, release := range need.CUDAReleases {
			maps.Copy(want, cabi.DriverExports(t, filepath.Join(need.CUDAHeaders(t, release), "lib/stubs", name)))
		}
		var exported []string
		for _, symbol := range dynamicSymbols(t, filepath.Join(tree.Remote(), name)) {
			// The one function of our own is for the math libraries.
			if symbol.Section != elf.SHN_UNDEF && elf.ST_BIND(symbol.Info) != elf.STB_LOCAL &&
				symbol.Name != "prorata_forward" {
				exported = append(exported, symbol.Name)
			}
		}
		slices.Sort(exported)
		must.Equal(t, "what "+name+" exports", fmt.Sprint(exported), fmt.Sprint(slices.Sorted(maps.Keys(want))))
	}
}

func TestRemoteRunsOnTheOldestGlibc(t *testing.T) {
	t.Parallel()
	if runtime.GOARCH != "amd64" {
		t.Skip("the old glibc is for x86-64")
	}
	root := need.Tool(t, "glibc-2.17", "sysroot_linux-64=2.17") + "/x86_64-conda-linux-gnu/sysroot"
	h := rig.StartHost(t, "h100:1")
	program := filepath.Join(h.Dir, "exercise")
	must.Succeed(t, exec.Command("cc", append(must.Glob(t, "../../tools/cuda-exercise/*.c"), "-D_GNU_SOURCE",
		"-I../../include", "-pthread", "-o", program,
		"--sysroot="+root, "-B"+root+"/usr/lib64", "-L"+root+"/usr/lib64",
		"-L"+root+"/lib64", filepath.Join(h.Tree.Remote(), "libcuda.so.1"),
		"-Wl,--allow-shlib-undefined")...))
	must.Equal(t, "what passed", must.Succeed(t, remoterig.StartWorker(h).Command(root+"/lib64/ld-linux-x86-64.so.2",
		"--library-path", root+"/lib64:"+h.Tree.Remote(), program, "graphs", "threads")), "graphs\nthreads\n")
}
