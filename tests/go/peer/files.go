package main

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/base64"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"runtime"
	"syscall"
	"time"
)

type authority struct {
	certificate *x509.Certificate
	key         *ecdsa.PrivateKey
	roots       *x509.CertPool
	pem         []byte
}

func newAuthority(dir string) authority {
	key := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader))
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "kubernetes"},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(10, 0, 0),
		KeyUsage: x509.KeyUsageCertSign | x509.KeyUsageDigitalSignature,
		IsCA:     true, BasicConstraintsValid: true,
	}
	der := must(x509.CreateCertificate(rand.Reader, template, template, &key.PublicKey, key))
	ca := authority{must(x509.ParseCertificate(der)), key, x509.NewCertPool(), armour("CERTIFICATE", der)}
	ca.roots.AddCert(ca.certificate)
	check(os.MkdirAll(dir, 0o755))
	check(os.WriteFile(filepath.Join(dir, "ca.crt"), ca.pem, 0o644))
	return ca
}

// sign makes worker i's key and certificate, and verifies the certificate.
func (ca authority) sign(i int, usage x509.ExtKeyUsage) (certificate, key []byte) {
	private, name := must(ecdsa.GenerateKey(elliptic.P256(), rand.Reader)), fmt.Sprint("n", i)
	template := &x509.Certificate{
		Subject:   pkix.Name{CommonName: "system:node:" + name, Organization: []string{"system:nodes"}},
		NotBefore: time.Now().Add(-time.Hour), NotAfter: time.Now().AddDate(1, 0, 0),
		KeyUsage: x509.KeyUsageDigitalSignature, ExtKeyUsage: []x509.ExtKeyUsage{usage},
		BasicConstraintsValid: true,
	}
	options := x509.VerifyOptions{Roots: ca.roots, KeyUsages: template.ExtKeyUsage}
	if usage == x509.ExtKeyUsageServerAuth {
		template.DNSNames, options.DNSName = []string{name}, name
		template.IPAddresses = []net.IP{net.IPv4(127, 1, byte(i/250), byte(i%250+1))}
	}
	der := must(x509.CreateCertificate(rand.Reader, template, ca.certificate, &private.PublicKey, ca.key))
	must(must(x509.ParseCertificate(der)).Verify(options))
	return armour("CERTIFICATE", der), armour("PRIVATE KEY", must(x509.MarshalPKCS8PrivateKey(private)))
}

func issue(dir string, workers int) {
	ca := newAuthority(dir)
	each(workers, runtime.NumCPU(), func(i int) {
		node := filepath.Join(dir, "nodes", fmt.Sprint("n", i))
		check(os.MkdirAll(node+"/pki", 0o755))
		check(os.WriteFile(node+"/pki/ca.crt", ca.pem, 0o644))
		certificate, key := ca.sign(i, x509.ExtKeyUsageServerAuth)
		check(os.WriteFile(node+"/pki/kubelet.crt", certificate, 0o644))
		check(os.WriteFile(node+"/pki/kubelet.key", key, 0o600))
		certificate, key = ca.sign(i, x509.ExtKeyUsageClientAuth)
		encode := base64.StdEncoding.EncodeToString
		config := fmt.Appendf(nil, kubeconfig, encode(ca.pem), encode(certificate), encode(key))
		check(os.WriteFile(node+"/kubelet.conf", config, 0o600))
	})
	syscall.Sync()
}

func leaves(dir string, count int) {
	ca := newAuthority(dir)
	each(count, runtime.NumCPU(), func(i int) {
		certificate, _ := ca.sign(i, x509.ExtKeyUsageServerAuth)
		check(os.WriteFile(fmt.Sprintf("%s/n%d.crt", dir, i), certificate, 0o644))
	})
}

func audit(dir string) {
	options := x509.VerifyOptions{Roots: pool(dir + "/ca.crt")}
	files := must(filepath.Glob(dir + "/n*.crt"))
	each(len(files), runtime.NumCPU(), func(i int) {
		block, _ := pem.Decode(must(os.ReadFile(files[i])))
		must(must(x509.ParseCertificate(block.Bytes)).Verify(options))
	})
	fmt.Println(len(files), "verified")
}

func armour(label string, der []byte) []byte {
	return pem.EncodeToMemory(&pem.Block{Type: label, Bytes: der})
}

const kubeconfig = `apiVersion: v1
kind: Config
clusters:
- name: bench
  cluster:
    server: https://127.1.0.1:6443
    certificate-authority-data: %s
contexts:
- name: kubelet
  context: {cluster: bench, user: kubelet}
current-context: kubelet
users:
- name: kubelet
  user:
    client-certificate-data: %s
    client-key-data: %s
`
