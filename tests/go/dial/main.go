// Dials each URL as an etcd member or client would, and prints one verdict a line:
// accepted, refused or unreachable.
//
//	dial CACERT CERT KEY URL...
package main

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"log"
	"net"
	"net/http"
	"os"
	"time"
)

func main() {
	bundle, err := os.ReadFile(os.Args[1])
	if err != nil {
		log.Fatal(err)
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(bundle)
	// Like etcd, offer the certificate whichever CAs the server names.
	identity := func(*tls.CertificateRequestInfo) (*tls.Certificate, error) {
		pair, err := tls.LoadX509KeyPair(os.Args[2], os.Args[3])
		return &pair, err
	}
	client := http.Client{Timeout: time.Minute, Transport: &http.Transport{
		TLSClientConfig: &tls.Config{RootCAs: roots, GetClientCertificate: identity},
	}}
	for _, url := range os.Args[4:] {
		_, err := client.Get(url + "/version")
		var failure *net.OpError
		switch {
		case err == nil:
			fmt.Println("accepted")
		case errors.As(err, &failure) && failure.Op == "dial":
			fmt.Println("unreachable", err)
		default:
			fmt.Println("refused", err)
		}
	}
}
