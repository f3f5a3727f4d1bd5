<?xml version="1.0"?>
<configuration>
  <property><name>hadoop.kms.http.host</name><value>127.0.0.1</value></property>
  <property><name>hadoop.kms.http.port</name><value>@KMS@</value></property>
  <property><name>hadoop.kms.key.provider.uri</name><value>jceks://file@DIR@/kms.keystore</value></property>
  <property><name>hadoop.kms.authentication.type</name><value>${hadoop.security.authentication}</value></property>
  <property><name>hadoop.kms.authentication.kerberos.principal</name><value>HTTP/localhost</value></property>
  <property><name>hadoop.kms.authentication.kerberos.keytab</name><value>@DIR@/kdc/hadoop.keytab</value></property>
  <property><name>hadoop.kms.proxyuser.hadoop.hosts</name><value>*</value></property>
  <property><name>hadoop.kms.proxyuser.hadoop.users</name><value>*</value></property>
</configuration>
