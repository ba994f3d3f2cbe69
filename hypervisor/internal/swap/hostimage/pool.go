// Package hostimage makes the host RAM that swapped-out processes keep their GPU memory in.
//
// Each process has one image: a sparse memfd that nothing else shares. The hypervisor allocates its pages, so they are
// charged to the hypervisor's cgroup and not the tenant's. The process itself frees those that it no longer needs.
// Nothing here ever frees a page that its process can still reach, since that may be the only copy of its data.
package hostimage

import (
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"

	"github.com/prorata-gpu/prorata/hypervisor/internal/process"
	"github.com/prorata-gpu/prorata/internal/base/bytesize"
)

// maxImagesPerGrant is twice the number of processes that a grant can have.
const maxImagesPerGrant = 512

// Request asks for the start of a process's image to be backed by RAM.
type Request struct {
	GrantID string
	Owner   process.Identity
	Bytes   uint64
	// Offered is the image that the process already has, or nil. It is how a new hypervisor learns of one.
	Offered *os.File
	// Disconnected is closed once the connection that the request came on has ended.
	Disconnected <-chan struct{}
	// GrantLimit bounds all of the grant's images together, and HostLimit all of the host's.
	GrantLimit, HostLimit uint64
	// Capacity is the most that a new image can grow to, and Node the NUMA node that it should be on, if any.
	Capacity uint64
	Node     *int
}

// Pool has the images of a host. It is safe for concurrent use, and its zero value is empty.
type Pool struct {
	mu     sync.Mutex // held for no call that a tenant can stall
	images map[process.Identity]*image
}

type image struct {
	memfd
	// These are from the last request.
	grantID      string
	grantLimit   uint64
	disconnected <-chan struct{}
	// growingTo counts pages before they are allocated.
	growingTo   uint64
	isDiscarded bool
}

func (i *image) bytes() uint64 { return max(i.allocated(), i.growingTo) }

// Back carries out a request, and returns the image, which the caller must not close. A tenant can stall it.
func (p *Pool) Back(r Request) (*os.File, error) {
	img, from, err := p.reserve(r)
	if err != nil || from >= r.Bytes {
		return img.File, err
	}
	err = img.allocate(from, r.Bytes)
	p.mu.Lock()
	defer p.mu.Unlock()
	img.growingTo = 0
	return img.File, err
}

// reserve returns an image that is never nil, and how much of it is already backed.
func (p *Pool) reserve(r Request) (*image, uint64, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	img, err := p.imageFor(r)
	if err != nil {
		return &image{}, 0, err
	}
	img.grantID, img.grantLimit, img.disconnected = r.GrantID, r.GrantLimit, r.Disconnected
	from := img.allocated()
	if r.Bytes <= from {
		return img, from, nil
	}
	byGrant, _ := p.usage()
	total := p.totalWithinLimits(byGrant)
	switch growth := r.Bytes - from; {
	case img.growingTo > 0:
		err = errors.New("its host image is already growing")
	case r.Bytes > img.size || byGrant[r.GrantID]+growth > r.GrantLimit:
		err = fmt.Errorf("its processes would have more host memory than its limit of %s",
			bytesize.Format(r.GrantLimit))
	case total+growth > r.HostLimit:
		err = fmt.Errorf("%s of the %s of swapMemory is in use", bytesize.Format(total), bytesize.Format(r.HostLimit))
	default:
		img.growingTo = r.Bytes
	}
	return img, from, err
}

// imageFor gives a process that has called exec the image that it had before.
func (p *Pool) imageFor(r Request) (img *image, err error) {
	if img, ok := p.images[r.Owner]; ok {
		switch {
		case img.isDiscarded:
			return nil, errors.New("the host image that it had before it called exec is still being freed")
		case r.Offered != nil && !img.is(r.Offered):
			return nil, errors.New("the process has offered a second host image")
		}
		return img, nil
	}
	var count int
	for _, other := range p.images {
		if r.Offered != nil && other.is(r.Offered) {
			return nil, errors.New("the process has offered the host image of another")
		}
		if other.grantID == r.GrantID {
			count++
		}
	}
	img = &image{}
	switch {
	case count >= maxImagesPerGrant:
		err = fmt.Errorf("it already has the maximum of %d host images", maxImagesPerGrant)
	case r.Offered != nil:
		img.memfd, err = adoptMemfd(r.Offered)
	default:
		img.memfd, err = newMemfd(r.Capacity, r.Node)
	}
	if err != nil {
		return nil, err
	}
	if p.images == nil {
		p.images = map[process.Identity]*image{}
	}
	p.images[r.Owner] = img
	return img, nil
}

// Usage returns the RAM that each grant's images have, and the total, which includes those of ended grants.
func (p *Pool) Usage() (byGrant map[string]uint64, total uint64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.usage()
}

func (p *Pool) usage() (byGrant map[string]uint64, total uint64) {
	byGrant = map[string]uint64{}
	for _, img := range p.images {
		bytes := img.bytes()
		byGrant[img.grantID] += bytes
		total += bytes
	}
	return byGrant, total
}

// totalWithinLimits leaves out what a tenant has written into its image beyond its limit. Its own cgroup pays for
// that, and it must not keep others from being swapped out.
func (p *Pool) totalWithinLimits(byGrant map[string]uint64) (total uint64) {
	limits := map[string]uint64{}
	for _, img := range p.images {
		limits[img.grantID] = max(limits[img.grantID], img.grantLimit)
	}
	for id, limit := range limits {
		total += min(byGrant[id], limit)
	}
	return total
}

// Sweep frees the images of the processes that have exited or called exec, even if they have passed a descriptor on.
// A tenant can stall it.
func (p *Pool) Sweep() {
	p.mu.Lock()
	images := maps.Clone(p.images)
	p.mu.Unlock()
	for owner, img := range images {
		if !owner.Exited() && !p.claimIfLeftByExec(owner, img) {
			continue
		}
		img.discard()
		p.mu.Lock()
		delete(p.images, owner)
		p.mu.Unlock()
	}
}

// claimIfLeftByExec reports whether a process has neither a connection nor a mapping of its image. No request gets
// the image after that.
func (p *Pool) claimIfLeftByExec(owner process.Identity, img *image) bool {
	p.mu.Lock()
	disconnected := img.disconnected
	p.mu.Unlock()
	select {
	case <-disconnected:
	default:
		return false
	}
	files, err := owner.MappedFiles()
	if err != nil || len(files) == 0 || slices.Contains(files, "/memfd:"+memfdName) {
		return false
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	img.isDiscarded = img.disconnected == disconnected // else the new program has asked for it meanwhile
	return img.isDiscarded
}

// Close leaves the images to their processes.
func (p *Pool) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, img := range p.images {
		_ = img.Close() // there is nothing to flush
	}
	p.images = nil
}
