// The fastest peer in the benchmarks: the same work on Go's standard library and every core.
//
//	peer issue DIR WORKERS               a CA, and each worker's kubelet files: verified and durable
//	peer leaves DIR COUNT                a CA and that many certificates, as input for `audit`
//	peer audit DIR                       verify every certificate against DIR/ca.crt
//	peer serve STORE SILENT ADDRESS...   serve nodes/nN's kubelet.crt on the Nth address
//	peer dial CA CERT KEY ADDRESS...     a mutual-TLS request to each
package main

import (
	"crypto/x509"
	"log"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
)

func main() {
	args := os.Args[2:]
	switch os.Args[1] {
	case "issue":
		issue(args[0], must(strconv.Atoi(args[1])))
	case "leaves":
		leaves(args[0], must(strconv.Atoi(args[1])))
	case "audit":
		audit(args[0])
	case "serve":
		serve(args[0], must(strconv.Atoi(args[1])), args[2:])
	case "dial":
		dial(args[0], args[1], args[2], args[3:])
	default:
		log.Fatal("no such command")
	}
}

// each does work(0) to work(count-1), atOnce at a time.
func each(count, atOnce int, work func(int)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range atOnce {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				work(i)
			}
		})
	}
	workers.Wait()
}

func pool(file string) *x509.CertPool {
	roots := x509.NewCertPool()
	if !roots.AppendCertsFromPEM(must(os.ReadFile(file))) {
		log.Fatal("no certificate in ", file)
	}
	return roots
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
