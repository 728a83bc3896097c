// A load balancer for TCP: `balancer LISTEN BACKEND...` passes each call to the next that takes it.
package main

import (
	"fmt"
	"io"
	"net"
	"os"
	"time"
)

func main() {
	listener, err := net.Listen("tcp", os.Args[1])
	if err != nil {
		panic(err)
	}
	fmt.Println("listening")
	for turn := 0; ; turn++ {
		if caller, err := listener.Accept(); err == nil {
			go pass(caller, os.Args[2:], turn)
		}
	}
}

func pass(caller net.Conn, backends []string, turn int) {
	defer caller.Close()
	for step := range backends {
		backend, err := net.DialTimeout("tcp", backends[(turn+step)%len(backends)], time.Second)
		if err != nil {
			continue
		}
		go func() {
			io.Copy(backend, caller)
			backend.Close()
		}()
		io.Copy(caller, backend)
		return
	}
}
