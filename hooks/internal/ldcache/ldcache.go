// Package ldcache reads and writes glibc's /etc/ld.so.cache, so that a container's can be extended
// without running ldconfig on its files.
package ldcache

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"path"
	"slices"
	"strings"
)

const (
	magic = "glibc-ld.so.cache1.1"
	// Until 2.32, ldconfig put a table in an older format first. Loaders have not needed it since 2.2.
	oldMagic                    = "ld.so-1.7.0"
	oldHeaderSize, oldEntrySize = 16, 12
	headerSize, entrySize       = 48, 24

	// An entry for a glibc-hwcaps directory has this bit, and the directory's index in its low half.
	hwcapsBit                 = 1 << 62
	extensionMagic, hwcapsTag = 0xeaa42174, 1

	maxPathBytes = 4096
	// maxTextBytes bounds the memory used by a cache whose entries all point at one long string.
	maxTextBytes = 32 << 20
)

var byteOrder = binary.NativeEndian

// ErrFormat means that the data is not a valid cache, which the loader would ignore.
var ErrFormat = errors.New("not a linker cache")

// Entry maps a library's name to its path.
type Entry struct {
	Name, Path string
	// Flags give the ABI.
	Flags     uint32
	OSVersion uint32
	HWCap     uint64
}

// Parse returns a cache's entries, in order.
func Parse(data []byte) ([]Entry, error) {
	if bytes.HasPrefix(data, []byte(oldMagic)) && len(data) >= oldHeaderSize {
		skip := (oldHeaderSize + oldEntrySize*uint64(byteOrder.Uint32(data[12:])) + 7) &^ 7
		data = data[min(skip, uint64(len(data))):]
	}
	if len(data) < headerSize || !bytes.HasPrefix(data, []byte(magic)) {
		return nil, ErrFormat
	}
	count := int(byteOrder.Uint32(data[len(magic):]))
	if count > (len(data)-headerSize)/entrySize {
		return nil, ErrFormat
	}
	entries := make([]Entry, count)
	total := 0
	for i := range entries {
		field := data[headerSize+i*entrySize:]
		e := Entry{
			Name:      stringAt(data, byteOrder.Uint32(field[4:])),
			Path:      stringAt(data, byteOrder.Uint32(field[8:])),
			Flags:     byteOrder.Uint32(field),
			OSVersion: byteOrder.Uint32(field[12:]),
			HWCap:     byteOrder.Uint64(field[16:]),
		}
		total += len(e.Name) + len(e.Path)
		if e.Name == "" || e.Path == "" || total > maxTextBytes {
			return nil, ErrFormat
		}
		entries[i] = e
	}
	return entries, nil
}

// stringAt returns "" if there is no string at an offset.
func stringAt(data []byte, offset uint32) string {
	data = data[min(int(offset), len(data)):]
	return string(data[:max(bytes.IndexByte(data[:min(len(data), maxPathBytes)], 0), 0)])
}

// Encode returns a cache in which, of the entries for one name, the earlier is preferred.
func Encode(entries []Entry) []byte {
	entries = slices.Clone(entries)
	slices.SortStableFunc(entries, func(a, b Entry) int { return compare(b.Name, a.Name) })
	var hwcapsDirs []string
	for _, e := range entries {
		if e.HWCap&hwcapsBit != 0 {
			hwcapsDirs = append(hwcapsDirs, e.hwcapsDir())
		}
	}
	slices.Sort(hwcapsDirs)
	hwcapsDirs = slices.Compact(hwcapsDirs)

	data := make([]byte, headerSize+len(entries)*entrySize)
	tableEnd := len(data)
	add := func(text string) uint32 {
		data = append(append(data, text...), 0)
		return uint32(len(data) - len(text) - 1)
	}
	for i, e := range entries {
		if e.HWCap&hwcapsBit != 0 {
			index, _ := slices.BinarySearch(hwcapsDirs, e.hwcapsDir())
			e.HWCap = e.HWCap>>32<<32 | uint64(index)
		}
		name := add(e.Name)
		path := add(e.Path)
		field := data[headerSize+i*entrySize:]
		for j, word := range []uint32{e.Flags, name, path, e.OSVersion} {
			byteOrder.PutUint32(field[4*j:], word)
		}
		byteOrder.PutUint64(field[16:], e.HWCap)
	}
	var dirOffsets []uint32
	for _, hwcapsDir := range hwcapsDirs {
		dirOffsets = append(dirOffsets, add(hwcapsDir))
	}
	copy(data, magic)
	byteOrder.PutUint32(data[20:], uint32(len(entries)))
	byteOrder.PutUint32(data[24:], uint32(len(data)-tableEnd))
	return appendExtension(data, dirOffsets)
}

// hwcapsDir returns the name of an entry's glibc-hwcaps directory, such as x86-64-v3.
func (e Entry) hwcapsDir() string { return path.Base(path.Dir(e.Path)) }

// appendExtension adds the one section that a loader reads: the names of the glibc-hwcaps directories.
func appendExtension(data []byte, dirOffsets []uint32) []byte {
	if len(dirOffsets) == 0 {
		return data
	}
	data = append(data, make([]byte, -len(data)&3)...)
	start := uint32(len(data))
	byteOrder.PutUint32(data[32:], start)
	const sections, flags, directorySize = 1, 0, 24
	directory := []uint32{
		extensionMagic, sections, hwcapsTag, flags, start + directorySize, 4 * uint32(len(dirOffsets)),
	}
	for _, word := range append(directory, dirOffsets...) {
		data = byteOrder.AppendUint32(data, word)
	}
	return data
}

// compare is the order that the loader's binary search expects: runs of digits count as numbers, and
// come after any other character.
func compare(a, b string) int {
	for a != "" && b != "" {
		digitsA := leadingDigits(a)
		digitsB := leadingDigits(b)
		numberA := strings.TrimLeft(digitsA, "0")
		numberB := strings.TrimLeft(digitsB, "0")
		result := cmp.Or(
			cmp.Compare(min(len(digitsA), 1), min(len(digitsB), 1)),
			cmp.Compare(len(numberA), len(numberB)), cmp.Compare(numberA, numberB),
		)
		if result == 0 && digitsA == "" {
			result = cmp.Compare(a[0], b[0])
		}
		if result != 0 {
			return result
		}
		a = a[max(len(digitsA), 1):]
		b = b[max(len(digitsB), 1):]
	}
	return cmp.Compare(len(a), len(b))
}

func leadingDigits(text string) string {
	end := 0
	for end < len(text) && text[end] >= '0' && text[end] <= '9' {
		end++
	}
	return text[:end]
}
