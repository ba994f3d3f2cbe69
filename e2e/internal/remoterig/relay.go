package remoterig

import (
	"encoding/binary"
	"io"
	"net"
	"runtime"
	"slices"
	"sync"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Relay returns the address of a relay to a worker. The functions pass on what the client and the worker send.
func Relay(t testing.TB, address string, up, down func(to io.Writer, from io.Reader)) string {
	return Impostor(t, func(client net.Conn) {
		server, err := net.Dial("tcp", address)
		if err != nil {
			return
		}
		var other sync.WaitGroup
		other.Go(func() {
			up(server, client)
			_ = server.Close()
		})
		down(client, server)
		_ = client.Close()
		other.Wait()
	})
}

// PassAll is one direction of a [Relay] that changes nothing.
func PassAll(to io.Writer, from io.Reader) { _, _ = io.Copy(to, from) }

// Traffic is what clients have sent on their call connections.
type Traffic struct {
	RoundTrips, OneWayCalls int
	BulkBytes               uint64
}

// Meter is a relay that counts the requests which pass through it.
type Meter struct {
	Address string

	mu      sync.Mutex
	traffic Traffic
}

// NewMeter puts a meter in front of a worker that has no TLS.
func NewMeter(t testing.TB, address string) *Meter {
	m := &Meter{}
	m.Address = Relay(t, address, m.pass, PassAll)
	return m
}

// Take returns the traffic since it was last called.
func (m *Meter) Take() (traffic Traffic) {
	m.mu.Lock()
	defer m.mu.Unlock()
	traffic, m.traffic = m.traffic, Traffic{}
	return traffic
}

// pass counts each request before the worker can answer it.
func (m *Meter) pass(to io.Writer, from io.Reader) {
	const helloBytes, roleAt, roleCalls = 308, 10, 3
	hello := make([]byte, helloBytes)
	if _, err := io.ReadFull(io.TeeReader(from, to), hello); err != nil || hello[roleAt] != roleCalls {
		PassAll(to, from)
		return
	}
	var request struct {
		Bytes            uint32
		Call, WantsReply uint16
		Bulk             uint64
	}
	for binary.Read(from, binary.LittleEndian, &request) == nil {
		m.mu.Lock()
		m.traffic.RoundTrips += int(request.WantsReply)
		m.traffic.OneWayCalls += int(1 - request.WantsReply)
		m.traffic.BulkBytes += request.Bulk
		m.mu.Unlock()
		_ = binary.Write(to, binary.LittleEndian, request)
		_, _ = io.CopyN(to, from, int64(request.Bytes)+int64(request.Bulk))
	}
}

// Delayed returns the address of a relay that adds to each round trip, half each way.
func Delayed(t testing.TB, address string, added time.Duration) string {
	late := func(to io.Writer, from io.Reader) { passLate(to, from, added/2) }
	return Relay(t, address, late, late)
}

func passLate(to io.Writer, from io.Reader, delay time.Duration) {
	type packet struct {
		data []byte
		due  time.Time
	}
	packets := make(chan packet, 1024)
	go func() {
		defer close(packets)
		for buffer := make([]byte, 64<<10); ; {
			n, err := from.Read(buffer)
			if err != nil {
				return
			}
			packets <- packet{slices.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	// Go's own timers are good only to a millisecond.
	runtime.LockOSThread()
	_ = unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0)
	for p := range packets {
		for left := time.Until(p.due); left > 0; left = time.Until(p.due) {
			_ = unix.Nanosleep(new(unix.NsecToTimespec(left.Nanoseconds())), nil)
		}
		_, _ = to.Write(p.data)
	}
}
