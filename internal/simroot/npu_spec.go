package simroot

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
)

// npuModel has the sizes that Huawei's driver reports. It deliberately shares no data with the product's tables, so
// that tests can catch mistakes in those.
type npuModel struct {
	name                            string
	cores, cpus, memoryMiB, idleMiB uint32
	cardChips                       uint32
	templates                       []npuTemplate
}

func npuModels() map[string]npuModel {
	t := func(name string, cores, cpus, memoryMiB uint32) npuTemplate {
		template := npuTemplate{Cores: cores, CPUs: cpus, MemoryMiB: memoryMiB}
		copy(template.Name[:], name)
		return template
	}
	inference := []npuTemplate{
		t("vir01", 1, 1, 2690), t("vir02", 2, 2, 5381), t("vir02_1c", 2, 1, 5381), t("vir04", 4, 4, 10763),
		t("vir04_3c", 4, 3, 10763), t("vir04_3c_ndvpp", 4, 3, 10763), t("vir04_4c_dvpp", 4, 4, 10763),
	}
	large := []npuTemplate{t("vir05_1c_16g", 5, 1, 15360), t("vir10_3c_32g", 10, 3, 30720)}
	return map[string]npuModel{
		"310p3":     {"310P3", 8, 7, 21527, 1848, 1, inference},
		"310p3-duo": {"310P3", 8, 7, 21527, 1848, 2, inference},
		"910a": {"910A", 30, 14, 32768, 0, 1, []npuTemplate{
			t("vir02", 2, 1, 2048), t("vir04", 4, 1, 4096), t("vir08", 8, 3, 8192), t("vir16", 16, 7, 16384),
		}},
		"910b2": {"910B2", 24, 6, 65536, 3400, 1, []npuTemplate{
			t("vir06_1c_16g", 6, 1, 15360), t("vir12_3c_32g", 12, 3, 30720),
		}},
		"910b3": {"910B3", 20, 7, 65536, 3400, 1, large},
		"910b4": {"910B4", 20, 7, 32768, 2800, 1, []npuTemplate{
			t("vir05_1c_8g", 5, 1, 7168), t("vir10_3c_16g", 10, 3, 14336), t("vir10_3c_16g_nm", 10, 3, 14336),
			t("vir10_4c_16g_m", 10, 4, 14336),
		}},
		"910b4-1": {"910B4-1", 20, 7, 65536, 3400, 1, large},
		// Under driver 24.1.rc3 it had the names of the chip with half its memory.
		"910b4-1-old": {"910B4-1", 20, 7, 65536, 3400, 1, []npuTemplate{
			t("vir05_1c_8g", 5, 1, 15360), t("vir10_3c_16g", 10, 3, 30720),
		}},
		"910c":        {"Ascend910", 20, 7, 65536, 3400, 2, large},
		"unknown-npu": {"Prototype", 16, 4, 16384, 0, 1, nil},
	}
}

// cutNPUs takes items such as "910b3:8" out of a spec, and returns their chips. What is left may be
// nothing. An item such as "910a/2+3+5" names physical ids.
func cutNPUs(spec string) (rest []string, chips []npuChip, err error) {
	for item := range strings.SplitSeq(spec, ",") {
		name, layout, count, err := parseItem(item)
		m, isNPU := npuModels()[name]
		if !isNPU {
			rest = append(rest, item)
			continue
		}
		if err != nil {
			return nil, nil, err
		}
		ids, err := physicalIDs(layout, count, chips)
		if err != nil {
			return nil, nil, fmt.Errorf("%q: %w", item, err)
		}
		for i, id := range ids {
			chips = append(chips, m.chip(id, uint32(i)%m.cardChips, chips))
		}
	}
	return rest, chips, nil
}

func physicalIDs(layout string, count int, before []npuChip) (ids []uint32, err error) {
	next := uint64(0)
	if len(before) > 0 {
		next = uint64(before[len(before)-1].PhysicalID) + 1
	}
	names := strings.Split(layout, "+")
	if layout == "" {
		names = slices.Repeat(names, min(count, maxChips+1))
	} else if count != 1 {
		return nil, errors.New("give a count or physical ids, not both")
	}
	for _, name := range names {
		id := next
		if layout != "" {
			id, err = strconv.ParseUint(name, 10, 32)
		}
		if err != nil || id < next || id >= maxChips {
			return nil, fmt.Errorf("the simulator supports at most %d NPUs, with ascending physical ids from 0 to %d",
				maxChips, maxChips-1)
		}
		ids = append(ids, uint32(id))
		next = id + 1
	}
	return ids, nil
}

func (m npuModel) chip(physicalID, number uint32, before []npuChip) npuChip {
	chip := npuChip{
		// As on real hosts, card ids neither start at 0 nor follow each other.
		Card: int32(1 + 3*physicalID), Number: int32(number), PhysicalID: physicalID,
		Cores: m.cores, CPUs: m.cpus, MemoryMiB: m.memoryMiB, IdleMiB: m.idleMiB, HasHBM: 1, VNPUCapacity: maxVNPUs,
	}
	if number > 0 {
		chip.Card = before[len(before)-1].Card
	}
	if strings.HasPrefix(m.name, "310") {
		chip.HasHBM, chip.VNPUCapacity = 0, 8
	}
	copy(chip.Name[:], m.name)
	copy(chip.Templates[:], m.templates)
	sum := sha256.Sum256(fmt.Append(nil, m.name, " ", physicalID))
	for i := range chip.Die {
		chip.Die[i] = binary.BigEndian.Uint32(sum[4*i:])
	}
	return chip
}
