module certspan.test/judges

go 1.26
