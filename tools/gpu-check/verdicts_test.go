package main

// These test the verdicts on answers that the simulator never gives.

import (
	"fmt"
	"strings"
	"testing"

	"github.com/prorata-gpu/prorata/api"
	"github.com/prorata-gpu/prorata/internal/testbed"
)

func expectText(t *testing.T, got any, want string) {
	t.Helper()
	if text := fmt.Sprint(got); !strings.Contains(text, want) {
		t.Errorf("got %q, want %q in it", text, want)
	}
}

func TestPlainSMIMustShowTheShareAndNoNeighbour(t *testing.T) {
	const (
		gpu       = "| N/A   33C    P0            113W /  700W |     524MiB /  81559MiB |      0%      Default |\n"
		share     = "| N/A   33C    P0            113W /  700W |       0MiB /   4096MiB |      0%      Default |\n"
		neighbour = "|    0   N/A  N/A            4096      C   ...lib/prorata/cuda-load        518MiB |\n"
	)
	_, err := verifySMI(gpu+neighbour, gpu+neighbour, 4096)
	expectText(t, err, "does not show")
	_, err = verifySMI(gpu+neighbour, share+neighbour, 4096)
	expectText(t, err, "lists another tenant's process")
	detail, _ := verifySMI(gpu+neighbour, share, 4096)
	expectText(t, detail, "hides another tenant's process")
	detail, _ = verifySMI(gpu, share, 4096)
	expectText(t, detail, "unchecked")
}

func TestAJobMustKeepToItsShare(t *testing.T) {
	const good = "info total=1073741824 result=0\ntake bytes=5 result=0\nwork intact=1 result=0\n" +
		"take bytes=6 result=2\nwork intact=1 result=0\nwait result=0\n"
	b := &bench{session: &session{}}
	b.gpu.MemoryBytes = 4 * gib
	grant := api.Grant{Devices: []api.Holding{{MemoryBytes: gib}}}
	if held, err := b.verifyJob(good, grant, 25); held != 5 || err != nil {
		t.Errorf("a good job holds %d, with error %v", held, err)
	}
	_, err := b.verifyJob(good, grant, 50)
	expectText(t, err, "50 shares are 2 GiB")
	for _, c := range []struct{ from, to, want string }{
		{"total=1073741824", "total=4294967296", "it sees 4 GiB"},
		{"result=2", "result=0", "step 4 (take) gave 0"},
		{"intact=1", "intact=0", "wrong result"},
	} {
		_, err := b.verifyJob(strings.Replace(good, c.from, c.to, 1), grant, 25)
		expectText(t, err, c.want)
	}
}

func TestAModelMustComputeTheSameUnderAGrant(t *testing.T) {
	baseline := speed{rate: 100, checksum: "1"}
	detail, _ := speed{rate: 97, checksum: "1"}.compare("grant", baseline)
	expectText(t, detail, "97 (-3.0%)")
	_, err := speed{rate: 97, checksum: "2"}.compare("grant", baseline)
	expectText(t, err, "checksum 2, and 1 without a grant")
}

func TestAnswersThatDifferFromTheSimulatorsAreNamed(t *testing.T) {
	answers := func(second int) experimentOutput {
		const format = "answer question=a value=1 result=0\nrecord ns=9 result=0\nanswer question=b value=%d result=0\n"
		return testbed.ParseSteps(fmt.Sprintf(format, second))
	}
	expectText(t, compareAnswers(answers(700), answers(0)),
		"1 of 2 answers agree with the simulator's; b 700 (simulated 0)")
}

func TestClocksShowThePowerCap(t *testing.T) {
	log := testbed.ParseSteps("load sm_mhz=1600 reasons=4 result=0\nload sm_mhz=1700 reasons=36 result=0\n" +
		"load sm_mhz=1900 reasons=1 result=0\nload sm_mhz=2000 reasons=-1 result=0\n")
	expectText(t, describeClocks(log), "1800 MHz, power-capped in 50% of samples")
}

func TestTrainingThroughAWorkerMustGiveTheSameFigures(t *testing.T) {
	const local = "train name=cnn first_loss=2.5 first_gradient=1 last_loss=0.5 evaluation=0.7 ns=2000000 result=0\n"
	compare := func(old, changed string) (string, error) {
		return compareTraining(testbed.ParseSteps(local), testbed.ParseSteps(strings.Replace(local, old, changed, 1)))
	}
	detail, err := compare("last_loss=0.5 evaluation=0.7 ns=2000000", "last_loss=0.501 evaluation=0.7 ns=3000000")
	expectText(t, detail, "cnn 2.0 and 3.0 ms")
	expectText(t, err, "<nil>")
	for old, changed := range map[string]string{
		"first_loss=2.5": "first_loss=2.5000001", "first_gradient=1": "first_gradient=1.01",
		"last_loss=0.5": "last_loss=nan", "evaluation=0.7": "",
	} {
		_, err := compare(old, changed)
		expectText(t, err, "cnn: "+strings.Replace(old, "=", " is ", 1)+" locally")
	}
}
