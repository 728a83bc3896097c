// Writes to etcd or to a Kubernetes API without pause, and prints each write that was acknowledged.
//
//	writer etcd FOLDER URL...         with ca.crt, client.crt and client.key
//	writer kubernetes KUBECONFIG URL...
//
// After a failure it reads its files again, as a client does that is given new ones.
package main

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/base64"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"time"
)

func main() {
	kind, source, urls := os.Args[1], os.Args[2], os.Args[3:]
	var client *http.Client
	for number, turn := 0, 0; ; number++ {
		time.Sleep(100 * time.Millisecond)
		if client == nil {
			client = connect(kind, source)
		}
		name := fmt.Sprintf("write-%d", number)
		path, body := "/v3/kv/put", fmt.Sprintf(`{"key": %q}`, base64.StdEncoding.EncodeToString([]byte(name)))
		if kind == "kubernetes" {
			path, body = "/api/v1/namespaces/default/configmaps", fmt.Sprintf(`{"metadata": {"name": %q}}`, name)
		}
		reply, err := client.Post(urls[turn%len(urls)]+path, "application/json", strings.NewReader(body))
		if err == nil {
			io.Copy(io.Discard, reply.Body)
			reply.Body.Close()
		}
		if err == nil && reply.StatusCode/100 == 2 {
			fmt.Println(name, time.Now().UnixMilli())
			continue
		}
		client.CloseIdleConnections()
		client, turn = nil, turn+1
	}
}

func connect(kind, source string) *http.Client {
	read := func(file, key string) []byte {
		if kind == "etcd" {
			data, _ := os.ReadFile(filepath.Join(source, file))
			return data
		}
		text, _ := os.ReadFile(source)
		value := regexp.MustCompile(key + `-data: \S+`).Find(text)
		data, _ := base64.StdEncoding.DecodeString(strings.TrimPrefix(string(value), key+"-data: "))
		return data
	}
	roots := x509.NewCertPool()
	roots.AppendCertsFromPEM(read("ca.crt", "certificate-authority"))
	pair, _ := tls.X509KeyPair(read("client.crt", "client-certificate"), read("client.key", "client-key"))
	config := &tls.Config{RootCAs: roots, Certificates: []tls.Certificate{pair}}
	return &http.Client{Timeout: time.Second, Transport: &http.Transport{TLSClientConfig: config}}
}
