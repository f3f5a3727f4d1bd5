<?xml version="1.0"?>
<configuration>
  <property><name>hadoop.security.key.provider.path</name><value>kms://http@localhost:@KMS@/kms</value></property>
</configuration>
