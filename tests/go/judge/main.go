// Judge gives Go's verdict on each case read from standard input as JSON: one line of JSON a
// case, holding the error's text, which is empty if Go accepts. It also builds with Go 1.19.
package main

import (
	"bufio"
	"crypto/x509"
	"encoding/json"
	"encoding/pem"
	"errors"
	"log"
	"os"
	"time"
)

type testCase struct {
	Chain, Roots  []byte // PEM files
	Host, Purpose string
	At            int64
}

func main() {
	in, out := json.NewDecoder(os.Stdin), bufio.NewWriter(os.Stdout)
	defer out.Flush()
	for in.More() {
		var c testCase
		if err := in.Decode(&c); err != nil {
			log.Fatal(err)
		}
		text := ""
		if err := judge(c); err != nil {
			text = err.Error()
		}
		if err := json.NewEncoder(out).Encode(text); err != nil {
			log.Fatal(err)
		}
	}
}

// judge does what a TLS peer does: it parses all that is presented, then verifies the first.
func judge(c testCase) error {
	var chain []*x509.Certificate
	for block, rest := pem.Decode(c.Chain); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		certificate, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return err
		}
		chain = append(chain, certificate)
	}
	if len(chain) == 0 {
		return errors.New("no certificate")
	}
	options := x509.VerifyOptions{
		DNSName:       c.Host,
		Roots:         x509.NewCertPool(),
		Intermediates: x509.NewCertPool(),
		CurrentTime:   time.Unix(c.At, 0).UTC(),
	}
	options.Roots.AppendCertsFromPEM(c.Roots)
	for _, certificate := range chain[1:] {
		options.Intermediates.AddCert(certificate)
	}
	for _, usage := range usages[c.Purpose] {
		options.KeyUsages = []x509.ExtKeyUsage{usage}
		if _, err := chain[0].Verify(options); err != nil {
			return err
		}
	}
	return nil
}

var usages = map[string][]x509.ExtKeyUsage{
	"server": {x509.ExtKeyUsageServerAuth},
	"client": {x509.ExtKeyUsageClientAuth},
	"peer":   {x509.ExtKeyUsageServerAuth, x509.ExtKeyUsageClientAuth},
}
