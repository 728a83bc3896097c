// A server that does what real etcd cannot be made to do. It prints "listening" once it is.
//
//	scripted [-cert FILE -key FILE] [-members FILE -cluster-id HEX -version X] BEHAVIOUR ADDRESS...
package main

import (
	"bytes"
	"crypto/tls"
	"flag"
	"fmt"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

var (
	cert      = flag.String("cert", "", "serve TLS with this certificate")
	key       = flag.String("key", "", "its key")
	members   = flag.String("members", "", "a file with the reply to /members")
	clusterID = flag.String("cluster-id", "1", "in hex")
	version   = flag.String("version", "3.5.21", "the version of etcd to claim")
)

var behaviours = map[string]func(net.Conn){
	"stall": func(c net.Conn) { io.Copy(io.Discard, c) },
	"close": func(c net.Conn) { c.Read(make([]byte, 4096)) },
	"junk":  func(c net.Conn) { c.Read(make([]byte, 4096)); io.WriteString(c, "\x00\xffjunk\r\n") },
	// The start of a long TLS record, and then a byte at a time.
	"drip-handshake": func(c net.Conn) { repeat(c, "\x16\x03\x03\x3f\x00", []byte{0}, 50*time.Millisecond) },
	"drip-reply":     func(c net.Conn) { repeat(c, "HTTP/1.1 200 OK\r\nX: ", []byte("x"), 50*time.Millisecond) },
	"endless":        func(c net.Conn) { repeat(c, "HTTP/1.1 200 OK\r\n\r\n", bytes.Repeat([]byte("x"), 4096), 0) },
}

func main() {
	flag.Parse()
	for _, address := range flag.Args()[1:] {
		go serve(flag.Arg(0), listen(address))
	}
	fmt.Println("listening")
	select {}
}

func listen(address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	check(err)
	if *cert == "" {
		return listener
	}
	pair, err := tls.LoadX509KeyPair(*cert, *key)
	check(err)
	config := tls.Config{Certificates: []tls.Certificate{pair}, ClientAuth: tls.RequestClientCert}
	return tls.NewListener(listener, &config)
}

func serve(behaviour string, listener net.Listener) {
	if behaviour == "member" {
		check(http.Serve(listener, http.HandlerFunc(answerAsMember)))
	}
	for {
		connection, err := listener.Accept()
		check(err)
		go func() {
			defer connection.Close()
			behaviours[behaviour](connection)
		}()
	}
}

func answerAsMember(w http.ResponseWriter, r *http.Request) {
	switch {
	case r.URL.Path == "/version":
		fmt.Fprintf(w, `{"etcdserver":%q,"etcdcluster":"3.5.0"}`, *version)
	case r.URL.Path == "/members" && *members != "":
		list, err := os.ReadFile(*members)
		check(err)
		w.Header().Set("X-Etcd-Cluster-Id", *clusterID)
		w.Write(list)
	default:
		http.NotFound(w, r)
	}
}

func repeat(c net.Conn, first string, next []byte, pause time.Duration) {
	c.Read(make([]byte, 4096))
	_, err := io.WriteString(c, first)
	for err == nil {
		time.Sleep(pause)
		_, err = c.Write(next)
	}
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
