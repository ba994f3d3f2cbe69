// Command agent serves the tests' calls inside the virtual machine, on the serial port that is its argument.
package main

import (
	"log"
	"net/rpc"
	"os"

	"github.com/prorata-gpu/prorata/e2e/vm"
)

func main() {
	if len(os.Args) != 2 {
		log.Fatal("usage: agent PORT")
	}
	if err := serve(os.Args[1]); err != nil {
		log.Fatal(err)
	}
}

func serve(path string) error {
	if err := rpc.Register(vm.Guest{}); err != nil {
		return err
	}
	port, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return err
	}
	if _, err := port.WriteString(vm.Greeting); err != nil {
		return err
	}
	rpc.ServeConn(port)
	return nil
}
