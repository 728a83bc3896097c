// Prints those of its arguments that Go would send through the proxy in its environment.
// It opens no connection.
package main

import (
	"fmt"
	"log"
	"net/http"
	"os"
)

func main() {
	for _, url := range os.Args[1:] {
		request, err := http.NewRequest("GET", url, nil)
		if err != nil {
			log.Fatal(err)
		}
		proxy, err := http.ProxyFromEnvironment(request)
		if err != nil {
			log.Fatal(err)
		}
		if proxy != nil {
			fmt.Println(url)
		}
	}
}
