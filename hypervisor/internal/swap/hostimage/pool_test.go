package hostimage_test

import (
	"os"
	"testing"

	"golang.org/x/sys/unix"

	ht "github.com/prorata-gpu/prorata/hypervisor/internal/hypervisortest"
	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/hypervisor/internal/swap/hostimage"
)

const mib = 1 << 20

func newPool(t *testing.T) *hostimage.Pool {
	pool := &hostimage.Pool{}
	t.Cleanup(pool.Close)
	return pool
}

func requestOf(child *ht.Child, grantID string, bytes uint64) hostimage.Request {
	return hostimage.Request{
		GrantID: grantID, Owner: ht.Must(process.Identify(child.PID)), Bytes: bytes,
		GrantLimit: 10 * mib, HostLimit: 16 * mib, Capacity: 64 * mib, Node: new(0),
	}
}

// keep returns a descriptor such as the tenant gets.
func keep(t *testing.T, image *os.File) *os.File {
	own := os.NewFile(uintptr(ht.Must(unix.Dup(int(image.Fd())))), "image")
	t.Cleanup(func() { _ = own.Close() })
	return own
}

func total(pool *hostimage.Pool) uint64 {
	_, bytes := pool.Usage()
	return bytes
}

func TestImagesKeepToTheLimitsOfTheirGrantAndHost(t *testing.T) {
	pool, first, second, third := newPool(t), ht.StartChild(t), ht.StartChild(t), ht.StartChild(t)
	image := ht.Must(pool.Back(requestOf(first, "a", 6*mib)))
	_, err := pool.Back(requestOf(second, "a", 6*mib))
	ht.Contains(t, "the refusal", err, "more host memory than its limit of 10 MiB")
	ht.Must(pool.Back(requestOf(second, "a", 4*mib)))
	_, err = pool.Back(requestOf(third, "b", 8*mib))
	ht.Contains(t, "the refusal", err, "10 MiB of the 16 MiB of swapMemory is in use")

	// What a process frees by itself is free for others.
	ht.Check(t, unix.Fallocate(int(image.Fd()), unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 2*mib, 62*mib))
	ht.Must(pool.Back(requestOf(third, "b", 8*mib)))
	byGrant, bytes := pool.Usage()
	ht.Equal(t, "the usage", [3]uint64{byGrant["a"], byGrant["b"], bytes}, [3]uint64{6 * mib, 8 * mib, 14 * mib})
	ht.ErrorIs(t, "resizing an image", image.Truncate(128*mib), unix.EPERM)
}

func TestAnImageOutlivesTheHypervisorAndNotItsProcess(t *testing.T) {
	before, child := newPool(t), ht.StartChild(t)
	own := keep(t, ht.Must(before.Back(requestOf(child, "a", 4*mib))))
	ht.Must(own.WriteAt([]byte("weights"), 3*mib))
	before.Close()
	read := func() string {
		data := make([]byte, 7)
		ht.Must(own.ReadAt(data, 3*mib))
		return string(data)
	}

	pool, request := newPool(t), requestOf(child, "a", 4*mib)
	request.Offered = own
	ht.Must(pool.Back(request))
	// A request that arrives late, for less or with no descriptor, takes nothing away.
	ht.Must(pool.Back(requestOf(child, "a", 0)))
	pool.Sweep()
	ht.Equal(t, "the host memory in use", total(pool), 4*mib)
	ht.Equal(t, "the data", read(), "weights")

	child.Stop()
	pool.Sweep()
	ht.Equal(t, "the host memory in use", total(pool), 0)
	ht.Equal(t, "what a descriptor that was passed on still has", read(), string(make([]byte, 7)))
}

func TestOnlyAProcessesOwnImageIsAccepted(t *testing.T) {
	pool, owner, other := newPool(t), ht.StartChild(t), ht.StartChild(t)
	image := keep(t, ht.Must(pool.Back(requestOf(owner, "a", mib))))
	plain := ht.Must(os.CreateTemp(t.TempDir(), "file"))
	defer func() { ht.Check(t, plain.Close()) }()
	for _, c := range []struct {
		from    *ht.Child
		offered *os.File
		want    string
	}{
		{other, image, "the host image of another"}, {other, plain, "not a host image"},
		{owner, plain, "a second host image"},
	} {
		request := requestOf(c.from, "a", 2*mib)
		request.Offered = c.offered
		answer, err := pool.Back(request)
		ht.Contains(t, "the refusal", err, c.want)
		ht.Equal(t, "the image in the answer", answer, nil)
	}
	ht.Equal(t, "the host memory in use", total(pool), mib)
}

func TestAnImageIsFreedOnceItsProcessHasNeitherConnectionNorMapping(t *testing.T) {
	pool, disconnected := newPool(t), make(chan struct{})
	request := requestOf(&ht.Child{PID: os.Getpid()}, "a", 4*mib)
	request.Disconnected = disconnected
	image := ht.Must(pool.Back(request))
	pool.Sweep()
	ht.Equal(t, "the host memory of a connected process", total(pool), 4*mib)

	mapping := ht.Must(unix.Mmap(int(image.Fd()), 0, 4*mib, unix.PROT_READ, unix.MAP_SHARED))
	close(disconnected)
	pool.Sweep()
	ht.Equal(t, "that of one that has it mapped", total(pool), 4*mib)
	ht.Check(t, unix.Munmap(mapping))
	pool.Sweep()
	ht.Equal(t, "that of one that has neither", total(pool), 0)
}

func TestATenantThatOverfillsItsImageTakesNothingFromOthers(t *testing.T) {
	pool := newPool(t)
	image := ht.Must(pool.Back(requestOf(ht.StartChild(t), "a", mib)))
	ht.Must(image.Write(make([]byte, 20*mib)))
	ht.Must(pool.Back(requestOf(ht.StartChild(t), "b", 6*mib)))
	ht.Equal(t, "the host memory in use", total(pool), 26*mib)
}
