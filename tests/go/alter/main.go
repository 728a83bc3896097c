// Signs a certificate again in place, with the same key and the faults that the flags ask for.
//
//	alter [-sans A,B] [-usage server|client] [-expired] CA-FOLDER CERT
package main

import (
	"crypto/rand"
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"flag"
	"log"
	"net"
	"os"
	"strings"
	"time"
)

func main() {
	sans := flag.String("sans", "", "the only names and addresses that it holds; name:X is always a name")
	usage := flag.String("usage", "", "its only extended key usage")
	expired := flag.Bool("expired", false, "it ended a minute ago")
	flag.Parse()

	ca := must(tls.LoadX509KeyPair(flag.Arg(0)+"/ca.crt", flag.Arg(0)+"/ca.key"))
	block, _ := pem.Decode(must(os.ReadFile(flag.Arg(1))))
	leaf := must(x509.ParseCertificate(block.Bytes))
	if *sans != "" {
		leaf.IPAddresses, leaf.DNSNames = nil, nil
		for _, san := range strings.Split(*sans, ",") {
			if address := net.ParseIP(san); address != nil {
				leaf.IPAddresses = append(leaf.IPAddresses, address)
			} else {
				leaf.DNSNames = append(leaf.DNSNames, strings.TrimPrefix(san, "name:"))
			}
		}
	}
	usages := map[string]x509.ExtKeyUsage{"server": x509.ExtKeyUsageServerAuth, "client": x509.ExtKeyUsageClientAuth}
	if only, ok := usages[*usage]; ok {
		leaf.ExtKeyUsage = []x509.ExtKeyUsage{only}
	}
	if *expired {
		leaf.NotAfter = time.Now().Add(-time.Minute)
	}
	der := must(x509.CreateCertificate(rand.Reader, leaf, ca.Leaf, leaf.PublicKey, ca.PrivateKey))
	if err := os.WriteFile(flag.Arg(1), pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o644); err != nil {
		log.Fatal(err)
	}
}

func must[T any](value T, err error) T {
	if err != nil {
		log.Fatal(err)
	}
	return value
}
