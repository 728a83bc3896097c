// Command intercept is a proxy that ends TLS itself, with a certificate from a CA of its own.
//
//	intercept LISTEN ADDRESS...
//
// It takes both CONNECT requests and connections that a firewall diverted to it. Its certificate
// holds each ADDRESS. It forwards nothing.
package main

import (
	"bufio"
	"crypto/ed25519"
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"io"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

func main() {
	config := &tls.Config{Certificates: []tls.Certificate{mint(os.Args[2:])}}
	listener, err := net.Listen("tcp", os.Args[1])
	check(err)
	log.Print("listening")
	for {
		conn, err := listener.Accept()
		check(err)
		go serve(buffered{conn, bufio.NewReader(conn)}, config)
	}
}

func serve(conn buffered, config *tls.Config) {
	defer conn.Close()
	if first, err := conn.reader.Peek(1); err == nil && first[0] == 'C' {
		if _, err := http.ReadRequest(conn.reader); err != nil {
			return
		}
		io.WriteString(conn, "HTTP/1.1 200 OK\r\n\r\n")
	}
	secured := tls.Server(conn, config)
	if _, err := http.ReadRequest(bufio.NewReader(secured)); err == nil {
		io.WriteString(secured, "HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n")
	}
}

func mint(addresses []string) tls.Certificate {
	_, caKey, err := ed25519.GenerateKey(nil)
	check(err)
	public, key, err := ed25519.GenerateKey(nil)
	check(err)
	ca := &x509.Certificate{Subject: pkix.Name{CommonName: "Inspection CA"}}
	leaf := &x509.Certificate{
		Subject:   pkix.Name{CommonName: addresses[0]},
		NotBefore: time.Now().Add(-time.Hour),
		NotAfter:  time.Now().AddDate(1, 0, 0),
	}
	for _, address := range addresses {
		leaf.IPAddresses = append(leaf.IPAddresses, net.ParseIP(address))
	}
	der, err := x509.CreateCertificate(rand.Reader, leaf, ca, public, caKey)
	check(err)
	return tls.Certificate{Certificate: [][]byte{der}, PrivateKey: key}
}

type buffered struct {
	net.Conn
	reader *bufio.Reader
}

func (conn buffered) Read(into []byte) (int, error) { return conn.reader.Read(into) }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
