package azure

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/cloud"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"

	"k8s.io/autoscaler/cluster-autoscaler/cloudprovider/kit"
)

// identity is who the autoscaler signs in as.
type identity struct {
	tenant, client, secret        string
	certificateFile, password     string
	tokenFile, userAssignedID     string
	workloadIdentity, managedByVM bool
}

func (f *source) identity() identity {
	id := identity{
		tenant:          f.text("tenantId", "ARM_TENANT_ID", "AZURE_TENANT_ID"),
		client:          f.text("aadClientId", "ARM_CLIENT_ID", "AZURE_CLIENT_ID"),
		secret:          f.text("aadClientSecret", "ARM_CLIENT_SECRET", "AZURE_CLIENT_SECRET"),
		certificateFile: f.text("aadClientCertPath", "ARM_CLIENT_CERT_PATH"),
		password:        f.text("aadClientCertPassword", "ARM_CLIENT_CERT_PASSWORD"),
		tokenFile:       f.text("aadFederatedTokenFile", "AZURE_FEDERATED_TOKEN_FILE"),
		userAssignedID:  f.text("userAssignedIdentityID", "ARM_USER_ASSIGNED_IDENTITY_ID"),
		managedByVM:     f.flag(false, "useManagedIdentityExtension", "ARM_USE_MANAGED_IDENTITY_EXTENSION"),
		workloadIdentity: f.flag(false, "useFederatedWorkloadIdentityExtension", "useWorkloadIdentityExtension",
			"ARM_USE_FEDERATED_WORKLOAD_IDENTITY_EXTENSION", "ARM_USE_WORKLOAD_IDENTITY_EXTENSION"),
	}
	if id.workloadIdentity && id.managedByVM {
		f.fail(errors.New("useManagedIdentityExtension and useWorkloadIdentityExtension are both on; choose one"))
	}
	id.workloadIdentity = id.workloadIdentity || f.text("AZURE_FEDERATED_TOKEN_FILE") != ""
	return id
}

// credential does not ask Microsoft's public directory about the authority, which a private cloud could not reach.
func (id identity) credential(options azcore.ClientOptions) (azcore.TokenCredential, error) {
	switch {
	case id.workloadIdentity:
		return azidentity.NewWorkloadIdentityCredential(&azidentity.WorkloadIdentityCredentialOptions{
			ClientOptions: options, DisableInstanceDiscovery: true, TenantID: id.tenant, ClientID: id.client, TokenFilePath: id.tokenFile,
		})
	case id.managedByVM:
		managed := &azidentity.ManagedIdentityCredentialOptions{ClientOptions: options}
		if strings.Contains(strings.ToLower(id.userAssignedID), "/subscriptions/") {
			managed.ID = azidentity.ResourceID(id.userAssignedID)
		} else if id.userAssignedID != "" {
			managed.ID = azidentity.ClientID(id.userAssignedID)
		}
		return azidentity.NewManagedIdentityCredential(managed)
	case id.tenant == "" || id.client == "" || id.secret == "" && id.certificateFile == "":
		return nil, errors.New("there are no credentials: turn on workload identity or a managed identity, " +
			"or set ARM_TENANT_ID and ARM_CLIENT_ID with ARM_CLIENT_SECRET or ARM_CLIENT_CERT_PATH")
	case id.secret != "":
		return azidentity.NewClientSecretCredential(id.tenant, id.client, id.secret,
			&azidentity.ClientSecretCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true})
	}
	content, err := kit.ReadFile(id.certificateFile, maxFileSize)
	if err != nil {
		return nil, fmt.Errorf("the client certificate of aadClientCertPath (ARM_CLIENT_CERT_PATH): %w", err)
	}
	chain, key, err := azidentity.ParseCertificates(content, []byte(id.password))
	if err != nil {
		return nil, fmt.Errorf("the client certificate %s: %w", id.certificateFile, err)
	}
	return azidentity.NewClientCertificateCredential(id.tenant, id.client, chain, key,
		&azidentity.ClientCertificateCredentialOptions{ClientOptions: options, DisableInstanceDiscovery: true, SendCertificateChain: true})
}

// endpoints returns where to sign in, and where Resource Manager is.
func (s settings) endpoints() (cloud.Configuration, error) {
	var base cloud.Configuration
	switch strings.ToLower(s.cloud) {
	case "", "azurepubliccloud", "azurecloud":
		base = cloud.AzurePublic
	case "azurechinacloud":
		base = cloud.AzureChina
	case "azureusgovernmentcloud", "azureusgovernment":
		base = cloud.AzureGovernment
	case "azurestackcloud":
		file, err := readObject(os.Getenv("AZURE_ENVIRONMENT_FILEPATH"))
		if err != nil {
			return base, fmt.Errorf("AZURE_ENVIRONMENT_FILEPATH: %w", err)
		}
		manager := cloud.ServiceConfiguration{Endpoint: file.text("resourceManagerEndpoint"), Audience: file.text("tokenAudience")}
		base = configuration(file.text("activeDirectoryEndpoint"), manager)
		if base.ActiveDirectoryAuthorityHost == "" || manager.Endpoint == "" || manager.Audience == "" {
			return base, errors.New("AZURE_ENVIRONMENT_FILEPATH must name a file with resourceManagerEndpoint, tokenAudience " +
				"and activeDirectoryEndpoint")
		}
	default:
		return base, fmt.Errorf("cloud (ARM_CLOUD) is %q, not AzurePublicCloud, AzureChinaCloud, AzureUSGovernmentCloud "+
			"or AzureStackCloud", s.cloud)
	}
	manager := base.Services[cloud.ResourceManager]
	manager.Endpoint = cmp.Or(s.endpoint, manager.Endpoint)
	return configuration(cmp.Or(os.Getenv("AZURE_AUTHORITY_HOST"), base.ActiveDirectoryAuthorityHost), manager), nil
}

func configuration(authority string, manager cloud.ServiceConfiguration) cloud.Configuration {
	services := map[cloud.ServiceName]cloud.ServiceConfiguration{cloud.ResourceManager: manager}
	return cloud.Configuration{ActiveDirectoryAuthorityHost: authority, Services: services}
}
